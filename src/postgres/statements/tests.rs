use proptest::prelude::*;

use super::{mask::Mask, text::PIECE_BYTES, *};
use crate::postgres::messages::message;

/// Each message is its tag and its body, in which `|` is a NUL.
fn bytes(messages: &[&str]) -> Vec<u8> {
    messages.iter().flat_map(|text| message(text.as_bytes()[0], text[1..].replace('|', "\0").as_bytes())).collect()
}

#[derive(Default)]
struct Connection {
    tracker: Tracker,
    log: Vec<String>,
}

fn describe(event: Event<'_>) -> String {
    match event {
        Event::Statement(line) => format!("run {}", line.statement),
        Event::Prepared(line) => format!("prepare {}", line.statement),
        Event::Result { outcome, error, rows, .. } => format!("{} {rows}", error.unwrap_or(format!("{outcome:?}"))),
    }
}

impl Connection {
    /// Gives what is held back.
    fn send<'a>(&mut self, mut input: &'a [u8]) -> Result<&'a [u8], Error> {
        while !input.is_empty() {
            let progress = self.tracker.sent(input, Instant::now(), &mut |event| self.log.push(describe(event)))?;
            input = &input[progress.bytes..];
            if progress.awaits_answers {
                break;
            }
        }
        Ok(input)
    }

    fn exchange(&mut self, requests: &[&str], answers: &[&str]) -> String {
        assert!(self.send(&bytes(requests)).unwrap().is_empty());
        self.tracker.received(&bytes(answers), Instant::now(), &mut |event| self.log.push(describe(event))).unwrap();
        std::mem::take(&mut self.log).join(", ")
    }
}

#[test]
fn each_statement_is_logged_with_how_it_ended() {
    let mut connection = Connection::default();
    let mut check = |requests: &[&str], answers: &[&str], log: &str| {
        assert_eq!(connection.exchange(requests, answers), log);
        assert_eq!(connection.tracker.answers.pending(), 0, "{log}");
    };
    check(&["Qa; b|"], &["T", "D", "CSELECT 1|", "CINSERT 0 2|", "ZI"], "run a; b, Succeeded 3");
    check(&["Qa|"], &["ESERROR|C42601|Msecret||", "ZI"], "run a, 42601 0");
    check(&["F|||a"], &["V", "ZI"], "run -- a call of the function with OID 97, Succeeded 0");
    check(&["Ps|a|||", "S"], &["1", "ZI"], "prepare a");
    check(&["Bp|s|", "DPp|", "Ep|", "S"], &["2", "T", "D", "D", "s", "ZT"], "run a, Succeeded 2");
    check(&["Ep|", "S"], &["CSELECT 0|", "EC23503||", "ZI"], "run a, Succeeded 0, 23503 0");
    check(&["P|b|", "B||", "E|", "B|s|", "E|", "S"], &["EC42601||", "ZI"], "run b, run a, 42601 0, Skipped 0");
    // The database ignores the first Sync.
    check(&["P|copy|", "B||", "E|", "S", "d1", "c", "S"], &["1", "2", "G", "CCOPY 1|", "ZI"], "run copy, Succeeded 1");
    connection.exchange(&["Qa|"], &[]);
    assert!(connection.tracker.finish(Instant::now(), &mut |event| assert_eq!(describe(event), "Interrupted 0")));
}

#[test]
fn a_parse_that_fails_cannot_lend_its_text_to_another_statement() {
    let mut connection = Connection::default();
    let name = "n".repeat(NAME_BYTES);
    connection.exchange(&[&format!("P{name}1|delete|"), "S"], &["1", "ZI"]);
    let pipeline = bytes(&[&format!("P{name}2|select|"), "S", &format!("B|{name}2|"), "E|", "S"]);
    let held = connection.send(&pipeline).unwrap();
    assert_eq!(connection.exchange(&[], &["EC42P05||", "ZI"]), "prepare select");
    assert_eq!((connection.send(held).unwrap().len(), connection.log), (0, vec!["run delete".into()]));
}

#[test]
fn a_copy_that_fails_before_it_reads_its_sync_hides_no_later_statement() {
    let copy = ["P|copy|", "B||", "E|", "S"];
    let failed = |answers: &[&str]| {
        let mut connection = Connection::default();
        assert_eq!(connection.exchange(&copy, &[&["1", "2", "G", "EC42809||"], answers].concat()), "run copy, 42809 0");
        connection
    };
    assert_eq!(failed(&["ZI"]).exchange(&["Qa|"], &["CUPDATE 1|", "ZI"]), "run a, Succeeded 1");
    assert_eq!(failed(&[]).exchange(&["c", "S", "Qa|"], &["ZI", "ZI", "CUPDATE 1|", "ZI"]), "run a, Succeeded 1");
    assert!(failed(&[]).send(&bytes(&["Qa|"])).unwrap_err().message.contains("must be a Sync"));
}

#[test]
fn what_is_kept_for_a_client_is_bounded() {
    let input = bytes(&[&["P|a|"][..], &["c"; 2 * MAX_PENDING]].concat());
    assert_eq!(Connection::default().send(&input).unwrap().len(), 5 * (MAX_PENDING + 1));

    let binds = Vec::from_iter((0..=MAX_NAMES).map(|index| format!("B{index}||")));
    let input = bytes(&Vec::from_iter(binds.iter().map(String::as_str).chain(["E0|"])));
    assert!(Connection::default().send(&input).unwrap_err().message.contains("portals are open"));
}

#[test]
fn bad_input_is_refused() {
    for (input, refusal) in [
        (b"Q\0\0\0\x03".to_vec(), "impossible length, 3"),
        (b"Q\xff\0\0\0".to_vec(), "impossible length"),
        (bytes(&["p"]), "unknown type 0x70"),
        (bytes(&["Bp|s"]), "is malformed"),
        (bytes(&[&format!("P{}|a|", "n".repeat(256))]), "longer than 255 bytes"),
    ] {
        assert!(Connection::default().send(&input).unwrap_err().message.contains(refusal), "{refusal}");
    }
}

fn masked(text: &str) -> String {
    let (mut mask, mut out) = (Mask::default(), Vec::new());
    text.bytes().for_each(|byte| mask.push(byte, &mut out));
    mask.finish(&mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn a_password_is_hidden_and_nothing_else_is() {
    for text in [
        "ALTER ROLE a PASSWORD 'secret'; SELECT 'b'",
        "create user \"é\" with password /* /* */ ' */ -- '\n E'secret' valid until 'b'",
        "ALTER ROLE a PASSWORD $x$secret$x$, $1",
        "DO $a$ BEGIN PERFORM $$'$$; CREATE ROLE b PASSWORD U&'secret'; END $a$",
        "SELECT 'password ', drop(), ''",
        "SELECT 1 -- password '\n; DELETE FROM t; --'",
        "SELECT password \"'\", drop(), \"'\"",
        r"SELECT '\' password '; DELETE FROM t; --'",
        "SELECT $$ password ' $$; DELETE FROM t; SELECT a$b$ FROM t",
    ] {
        let expected = text.replace("secret", "***").replace("password ' $$", "password '***$$");
        assert_eq!(masked(text), expected);
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn text_without_the_keyword_is_unchanged(text in r#"[a1é'"$\\/* \n-]{0,24}"#) {
        prop_assert_eq!(masked(&text), text);
    }

    #[test]
    fn a_statement_is_logged_whole_before_its_last_byte_passes_however_it_is_cut(
        unit in "[aé€ ]{1,5}", length in 0..3 * PIECE_BYTES, chunk in 1..9000usize, tag in "Q|Pname\\|"
    ) {
        let text = unit.repeat(length / unit.len());
        let mut connection = Connection::default();
        for chunk in bytes(&[&format!("{tag}{text}|")]).chunks(chunk) {
            prop_assert!(connection.send(chunk).unwrap().is_empty());
        }
        prop_assert_eq!(String::from_iter(connection.log.iter().map(|line| line.split_once(' ').unwrap().1)), text);
    }

    #[test]
    fn whatever_both_sides_send_each_statement_gets_a_result(
        steps in prop::collection::vec((any::<bool>(), "[QPBEDCSHFdcf][a|]{0,5}|[123TnCIsEGZD][CI1|]{0,3}"), 0..40)
    ) {
        let mut connection = Connection::default();
        for (is_request, text) in steps {
            let input = bytes(&[&text]);
            if is_request {
                if connection.send(&input).is_err() {
                    break;
                }
            } else {
                let _ = connection.tracker.received(&input, Instant::now(), &mut |event| connection.log.push(describe(event)));
            }
        }
        connection.tracker.finish(Instant::now(), &mut |event| connection.log.push(describe(event)));
        let count = |start: &str| connection.log.iter().filter(|line| line.starts_with(start)).count();
        prop_assert!(connection.log.len() - count("prepare") >= 2 * count("run"));
    }

    #[test]
    fn random_bytes_are_never_passed_on_past_a_bad_length(input in prop::collection::vec(prop::sample::select(&b"\0\0\0\x04\x05QS\xff"[..]), 5..30)) {
        let length = u32::from_be_bytes(input[1..5].try_into().unwrap());
        prop_assert!(Connection::default().send(&input).is_err() || (4..=(1 << 30) + 4).contains(&length));
    }
}
