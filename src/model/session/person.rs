//! Whether two users are one person. On EKS, all who assume an IAM role share its uid, and their names differ only by
//! a session name, which most roles let the caller choose.

use crate::api::session::User;

/// AWS reserves it for the roles of IAM Identity Center, which sets the session name to the person's.
const IDENTITY_CENTER: &str = "AWSReservedSSO_";
/// What tools choose. All but the first change with each sign-in.
const GENERATED: [&str; 4] = ["EKSGetTokenAuth", "botocore-session-", "aws-go-sdk-", "aws-sdk-"];

struct AssumedRole<'a> {
    role: &'a str,
    session: &'a str,
}

impl<'a> AssumedRole<'a> {
    fn of(user: &'a User) -> Option<Self> {
        let arn = user.extra.get("arn").and_then(|values| values.first()).unwrap_or(&user.username);
        let (role, session) = arn.split_once(":assumed-role/")?.1.split_once('/')?;
        Some(Self { role, session })
    }

    fn has_generated_name(&self) -> bool {
        GENERATED.iter().any(|start| self.session.starts_with(start)) || self.session.parse::<u64>().is_ok()
    }

    /// EKS writes `@` as `-` in a user's name.
    fn person(&self) -> Option<String> {
        (!self.has_generated_name()).then(|| self.session.to_lowercase().replace('@', "-"))
    }
}

fn share_uid(a: &User, b: &User) -> bool {
    !a.uid.is_empty() && a.uid == b.uid
}

/// Fails unless `approver` is known to be someone else. `personal_roles` is the setting that the message names.
pub fn check_is_another(holder: &User, approver: &User, personal_roles: &[String]) -> Result<(), String> {
    const OWN: &str = "nobody may approve their own Session";
    let roles = AssumedRole::of(holder).zip(AssumedRole::of(approver));
    let people = roles.as_ref().and_then(|(holder, approver)| holder.person().zip(approver.person()));
    if holder.username == approver.username || people.as_ref().is_some_and(|(holder, approver)| holder == approver) {
        return Err(format!("{OWN}; ask another approver"));
    }
    let is_personal = |role: &str| role.starts_with(IDENTITY_CENTER) || personal_roles.iter().any(|name| name == role);
    match roles {
        _ if !share_uid(holder, approver) => Ok(()),
        Some((AssumedRole { role, .. }, _)) if people.is_some() && is_personal(role) => Ok(()),
        Some(_) => Err(format!(
            "{OWN}, and its holder has your IAM role under a session name that anyone could choose; ask an approver with \
             another role, or see sessions.rolesWithPersonalSessionNames"
        )),
        None => Err(format!("{OWN}, and its holder has your uid; ask another approver")),
    }
}

/// Whether `user` may end the Session as its holder, also after a sign-in that has given them another name.
pub fn is_holder(holder: &User, user: &User) -> bool {
    let has_generated_name = |user| AssumedRole::of(user).is_some_and(|role| role.has_generated_name());
    holder.username == user.username
        || (share_uid(holder, user) && has_generated_name(holder) && has_generated_name(user))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `ROLE/SESSION`.
    fn assumed(path: &str) -> User {
        let username = format!("arn:aws:sts::1:assumed-role/{}", path.replace('@', "-"));
        User { username, uid: path.split('/').next().unwrap().into(), ..User::default() }
    }

    #[test]
    fn colleagues_approve_each_other_only_where_nobody_chooses_their_own_name() {
        for (holder, approver, verdict) in [
            ("AWSReservedSSO_dev/alice@a.test", "AWSReservedSSO_dev/bob@a.test", "ok"),
            ("AWSReservedSSO_dev/alice@a.test", "AWSReservedSSO_admin/Alice@a.test", "; ask another approver"),
            ("pinned/alice", "pinned/bob", "ok"),
            ("pinned/alice", "pinned/botocore-session-1", "rolesWithPersonalSessionNames"),
            ("dev/alice", "dev/bob", "rolesWithPersonalSessionNames"),
            ("dev/botocore-session-1", "dev/botocore-session-2", "rolesWithPersonalSessionNames"),
            ("dev/EKSGetTokenAuth", "admin/EKSGetTokenAuth", "ok"),
        ] {
            let found = check_is_another(&assumed(holder), &assumed(approver), &["pinned".into()]);
            assert!(found.err().unwrap_or("ok".into()).ends_with(verdict), "{holder} {approver}");
        }
        let renamed = |name: &str| User { username: name.into(), uid: "7".into(), ..User::default() };
        assert!(check_is_another(&renamed("a"), &renamed("b"), &[]).unwrap_err().contains("has your uid"));
    }

    #[test]
    fn a_holder_keeps_their_session_under_a_new_generated_name() {
        let holds = |user| is_holder(&assumed("dev/botocore-session-1"), &assumed(user));
        assert_eq!(["dev/botocore-session-2", "dev/bob", "other/botocore-session-1"].map(holds), [true, false, false]);
    }
}
