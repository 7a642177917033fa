//! Whether a Session gives access, and what its status then says.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::status::{UP, WRITER, conditions};
use crate::{
    admission::session::SessionTunnel,
    api::session::SessionStatus,
    delivery::RouteState,
    model::{
        fault::Faults,
        session::{Session, rules::Requirements},
        tunnel::Tunnel,
    },
    plan::session::*,
    testing::PUBLIC_KEY,
};

fn tunnel(host: &str, is_required: bool) -> SessionTunnel {
    let spec = json!({"host": host, "port": 1, "sessions": {"required": is_required}});
    let tunnel = Tunnel::check("db", &spec, &mut Faults::default()).map(Arc::new);
    SessionTunnel {
        uid: "uid".into(),
        revision: None,
        proxy: "default".into(),
        tunnel,
        requirements: Requirements::default(),
    }
}

/// Ten seconds into a Session of 100 s that was asked for at time 0, after a merge patch of its stamp.
fn facts(stamp: Value) -> Facts {
    let usual = json!({"time": 0, "tunnelUid": "uid", "destination": "db:1", "proxy": "default"});
    let mut spec = json!({"tunnel": "db", "publicKey": PUBLIC_KEY, "duration": "100s", "stamp": usual});
    json_patch::merge(&mut spec["stamp"], &stamp);
    Facts {
        session: Session::read("a", &spec).map(Arc::new),
        is_terminating: false,
        is_uninstalled: false,
        is_in_scope: true,
        tunnel: Some(tunnel("db", true)),
        approval_timeout: Duration::from_secs(50),
        now: 10,
    }
}

fn active() -> Facts {
    facts(json!({}))
}

fn pending() -> Facts {
    facts(json!({"needsApproval": true}))
}

#[test]
fn a_session_gives_access_only_while_all_that_it_was_started_for_holds() {
    let ended_at = |time: i64| facts(json!({"end": {"username": "bob", "time": time}}));
    let approved = || facts(json!({"needsApproval": true, "approval": {"username": "bob", "time": 40}}));
    let on = |tunnel| Facts { tunnel, ..active() };
    let requiring = |approval, reason| {
        Some(SessionTunnel { requirements: Requirements { approval, reason }, ..tunnel("db", true) })
    };
    for (facts, expected) in [
        (active(), "active"),
        (Facts { now: 99, ..active() }, "active"),
        (Facts { now: 120, ..active() }, "Expired at 100"),
        (pending(), "pending"),
        (Facts { now: 50, ..pending() }, "Lapsed at 50"),
        (Facts { now: 139, ..approved() }, "active"),
        (Facts { now: 140, ..approved() }, "Expired at 140"),
        (ended_at(5), "Ended at 5"),
        (Facts { now: 120, ..ended_at(110) }, "Expired at 100"),
        (Facts { session: None, ..active() }, "NotSigned at 10"),
        (Facts { is_terminating: true, ..active() }, "Deleting at 10"),
        (Facts { is_in_scope: false, ..pending() }, "OutOfScope at 10"),
        (Facts { is_uninstalled: true, ..active() }, "Uninstalled at 10"),
        (on(Some(SessionTunnel { revision: Some(1), ..tunnel("db", true) })), "TunnelChanged at 10"),
        (on(requiring(true, false)), "RequirementNotMet at 10"),
        (on(requiring(false, true)), "RequirementNotMet at 10"),
        (Facts { tunnel: requiring(true, false), ..approved() }, "active"),
        (on(None), "TunnelChanged at 10"),
        (on(Some(tunnel("other", true))), "TunnelChanged at 10"),
        (on(Some(tunnel("db", false))), "TunnelChanged at 10"),
        (on(Some(SessionTunnel { uid: "new".into(), ..tunnel("db", true) })), "TunnelChanged at 10"),
        (on(Some(SessionTunnel { proxy: "other".into(), ..tunnel("db", true) })), "TunnelChanged at 10"),
        (on(Some(SessionTunnel { tunnel: None, ..tunnel("db", true) })), "TunnelChanged at 10"),
    ] {
        let found = match standing(facts) {
            Standing::Pending(_) => "pending".into(),
            Standing::Active(_) => "active".into(),
            Standing::Ends(why, time) => format!("{} at {time}", why.reason),
            Standing::Ended => "ended".into(),
        };
        assert_eq!(found, expected);
    }
}

#[test]
fn a_session_is_ready_once_loaded_and_ended_once_every_pod_confirms() {
    let expired = || standing(Facts { now: 100, ..active() });
    let a_pod = || Some(vec!["pod a has not closed it yet".to_string()]);
    let mut stored = SessionStatus::default();
    // Each row follows the last.
    for (standing, route, unconfirmed, expected) in [
        (standing(pending()), RouteState::Unknown, None, "Pending !Ready:AwaitingApproval"),
        (standing(active()), RouteState::Unknown, None, "Active !Ready:SessionNotLoaded"),
        (standing(active()), RouteState::Refused, None, "Active !Ready:ListenerRefused"),
        (standing(active()), RouteState::NoReadyPod("why".into()), None, "Active !Ready:NoReadyPod"),
        (standing(active()), RouteState::Unconfirmed, None, "Active Ready:Unconfirmed"),
        (standing(active()), UP, None, "Active Ready:Loaded"),
        (standing(active()), RouteState::Unknown, None, "Active Ready:Loaded"),
        (expired(), UP, None, "Ending !Ready:Expired !Closed:NotConfirmed"),
        (Standing::Ended, UP, a_pod(), "Ending !Ready:Expired !Closed:NotConfirmed"),
        (Standing::Ended, UP, Some(Vec::new()), "Ended !Ready:Expired Closed:Confirmed"),
        (Standing::Ended, UP, a_pod(), "Ended !Ready:Expired Closed:Confirmed"),
    ] {
        stored = status(&Snapshot { standing, span: None, route, unconfirmed, now: 0 }, stored, WRITER).status;
        assert_eq!(format!("{} {}", stored.state.unwrap(), conditions(&stored)), expected);
    }
}
