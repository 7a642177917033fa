use proptest::prelude::*;

use super::{notice::*, *};
use crate::{
    api::session::{SessionEvent, SessionState},
    model::settings::notices::Format,
};

fn pending() -> Summary {
    Summary {
        namespace: "prod".into(),
        name: "db-1".into(),
        user: "alice@a.test".into(),
        requested_at: "T0".into(),
        needs_approval: true,
        state: Some(SessionState::Pending),
        ..Summary::default()
    }
}

#[test]
fn each_event_has_its_time_and_who_acted() {
    let text = |text: &str| Some(text.to_string());
    let ended = |session, reason| Summary {
        ended_at: text("T2"),
        ended_by: text("carol"),
        end_reason: text(reason),
        ..session
    };
    let approved = || Summary { started_at: text("T1"), approved_by: text("bob"), ..pending() };
    let direct = || Summary { started_at: text("T0"), needs_approval: false, ..pending() };
    for (session, expected) in [
        (pending(), "requested T0 alice@a.test"),
        (ended(pending(), "Denied"), "requested T0 alice@a.test, denied T2 carol"),
        (ended(approved(), "Ended"), "requested T0 alice@a.test, approved T1 bob, started T1 bob, ended T2 carol"),
        (
            Summary { closed_at: text("T3"), ..ended(direct(), "Expired") },
            "started T0 alice@a.test, ended T2 -, closed T3 -",
        ),
        (ended(pending(), "NotSigned"), "ended T2 -"),
    ] {
        let describe = |(event, Entry { time, actor, .. })| format!("{event} {time} {}", actor.unwrap_or("-".into()));
        assert_eq!(Vec::from_iter(Entry::all_of(&session).into_iter().map(describe)).join(", "), expected);
    }
}

#[test]
fn the_signature_is_that_of_the_standards_example() {
    let key = SigningKey::parse("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
    let signature = key.sign("msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, r#"{"test": 2432232314}"#);
    assert_eq!(signature, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    assert!(SigningKey::parse("whsec_c2hvcnQ=").is_none());
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn no_cell_starts_a_formula_or_another_cell(text in "[=+@;,\" \t\r\na-]{0,8}") {
        let cell = csv::cell(&text);
        let inner = &cell[1..cell.len() - 1];
        prop_assert!(!inner.replace("\"\"", "").contains(['"', '\r', '\n']), "{}", cell);
        for part in inner.split(';') {
            prop_assert!(!part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']), "{}", cell);
        }
    }

    #[test]
    fn no_reason_mentions_links_or_leaves_its_line(
        reason in r"(<!channel>|<https://a\|b>|\[a\]\(https://b\)|[ _.]@all|```|\n|\u{2028}|[:/\]( ]){1,8}",
    ) {
        let (event, entry) = Entry::all_of(&Summary { reason, ..pending() }).remove(0);
        prop_assert_eq!(entry.line().lines().count(), 1);
        for format in [Format::Slack, Format::Mattermost, Format::Teams] {
            let body = body(format, event, &entry).to_string();
            prop_assert!(body.contains("alice@a.test") && body.contains("tollgate -n prod session deny db-1"), "{}", body);
            prop_assert!(!["<", "@all", "](", "://", "\u{2028}"].iter().any(|part| body.contains(part)), "{}", body);
        }
        let message = body(Format::Slack, SessionEvent::Requested, &entry);
        let text = message["text"].as_str().unwrap();
        prop_assert_eq!((text.matches('`').count(), text.lines().count()), (6, 10));
    }
}
