//! Users' text, made safe to show in a terminal, a log or a message.

/// On one line, and unable to drive a terminal.
pub fn plain(text: &str) -> String {
    text.replace(is_active, " ")
}

/// The same for JSON, whose own escapes cover only ASCII.
pub fn plain_json(json: &str) -> String {
    let escape = |character: char| match character {
        '\x7f'.. if is_active(character) => format!("\\u{:04x}", u32::from(character)),
        _ => character.into(),
    };
    json.chars().map(escape).chain(["\n".into()]).collect()
}

/// Controls, line separators, and the marks that change the direction of text.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn json_keeps_any_text_and_cannot_drive_a_terminal(text in "[a\"\\\\\x00-\x1f\x7f-\u{9f}\u{202e}\u{2066}é]{0,20}") {
            let printed = plain_json(&json!([text]).to_string());
            prop_assert!(printed.chars().all(|character| matches!(character, '\n' | ' '..='~' | 'é')), "{printed:?}");
            prop_assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), json!([text]));
        }
    }
}
