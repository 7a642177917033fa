//! The expressions that a CronJob takes. The crates for cron read other dialects, so they would admit what the API
//! server refuses.

use std::ops::RangeInclusive;

use crate::model::fault::quote;

const WORDS: [&str; 7] = ["@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"];
const MAX_BYTES: usize = 256;
const DAYS_IN_MONTH: [u32; 12] = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

struct Field {
    name: &'static str,
    range: RangeInclusive<u32>,
    /// For the numbers from the first on.
    words: &'static [&'static str],
}

const FIELDS: [Field; 5] = [
    Field { name: "minute", range: 0..=59, words: &[] },
    Field { name: "hour", range: 0..=23, words: &[] },
    Field { name: "day of the month", range: 1..=31, words: &[] },
    Field {
        name: "month",
        range: 1..=12,
        words: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
    },
    Field { name: "day of the week", range: 0..=6, words: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] },
];

/// The expression in lower case and with single spaces.
pub fn check(typed: &str) -> Result<String, String> {
    let lower = typed.to_ascii_lowercase();
    let parts = Vec::from_iter(lower.split_whitespace());
    match parts[..] {
        _ if typed.len() > MAX_BYTES => Err(format!("is too long; use at most {MAX_BYTES} characters")),
        _ if lower.contains("tz=") => Err("cannot name a zone; put that in timeZone".into()),
        [word] if WORDS.contains(&word) => Ok(word.into()),
        [_, _, _, _, weekday] => {
            let values: Vec<_> =
                FIELDS.iter().zip(&parts).map(|(field, text)| field.values(text)).collect::<Result<_, _>>()?;
            let has_day = |month: &u32| values[2].iter().any(|day| *day <= DAYS_IN_MONTH[*month as usize - 1]);
            // A day of the week is enough by itself.
            if ["*", "?", "*/1"].contains(&weekday) && !values[3].iter().any(has_day) {
                return Err("would never run, as none of its months has that day; correct one".into());
            }
            Ok(parts.join(" "))
        }
        _ => Err(format!(
            "{} is not a cron expression; write five fields, for minute, hour, day, month and weekday, such as \
             \"30 2 * * mon-fri\", or a word such as @daily",
            quote(typed)
        )),
    }
}

impl Field {
    fn values(&self, list: &str) -> Result<Vec<u32>, String> {
        let items = list.split(',').map(|item| self.item(item).ok_or_else(|| self.refusal(item)));
        Ok(items.collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn item(&self, item: &str) -> Option<Vec<u32>> {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let (first, last) = match range.split_once('-') {
            None if ["*", "?"].contains(&range) => (*self.range.start(), *self.range.end()),
            None if step.is_some() => (self.number(range)?, *self.range.end()),
            None => (self.number(range)?, self.number(range)?),
            Some((first, last)) => (self.number(first)?, self.number(last)?),
        };
        // A step of 90 minutes would run every hour.
        let step = step
            .map_or(Some(1), |step| step.parse().ok())
            .filter(|step| (1..=self.range.clone().count()).contains(step))?;
        (first <= last).then(|| (first..=last).step_by(step).collect())
    }

    fn number(&self, text: &str) -> Option<u32> {
        let named = self.range.clone().zip(self.words).find(|(_, word)| **word == text).map(|(number, _)| number);
        named.or(text.parse().ok()).filter(|number| self.range.contains(number))
    }

    fn refusal(&self, item: &str) -> String {
        let (first, last) = (self.range.start(), self.range.end());
        let words = self.words.first().zip(self.words.last()).map(|(first, last)| format!(" or {first} to {last}"));
        format!(
            "has {} as its {}; use {first} to {last}{}, a rising range of those, or *, with a /STEP that fits",
            quote(item),
            self.name,
            words.unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_mistake_is_named() {
        assert_eq!(check(" 30  2 * JAN,dec Mon-Fri\r\n").as_deref(), Ok("30 2 * jan,dec mon-fri"));
        for good in ["@daily", "*/5 0-23/2 ? * *", "5/15 0 29 2 *", "0 0 31 2 sun"] {
            assert_eq!(check(good).as_deref(), Ok(good));
        }
        for (bad, expected) in [
            ("0 0 0 * * *", "write five fields"),
            ("@reboot", "write five fields"),
            ("60 * * * *", "has \"60\" as its minute; use 0 to 59"),
            ("*/90 * * * *", "has \"*/90\" as its minute"),
            ("*/0 * * * *", "has \"*/0\" as its minute"),
            ("0 22-2 * * *", "has \"22-2\" as its hour"),
            ("0 0 L * *", "has \"l\" as its day of the month"),
            ("0 0 * * 7", "use 0 to 6 or sun to sat"),
            ("0 0 30 2 *", "would never run"),
            ("CRON_TZ=UTC 0 0 * * *", "put that in timeZone"),
        ] {
            assert!(check(bad).unwrap_err().contains(expected), "{bad}: {:?}", check(bad));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn letter_case_never_matters_and_a_checked_expression_stays(typed in "((\\*|[0-9]{1,2}|Jan|SUN|é)([-/,][0-9]{0,2})? ){5}") {
            prop_assert_eq!(check(&typed).ok(), check(&typed.to_ascii_uppercase()).ok());
            if let Ok(checked) = check(&typed) {
                prop_assert_eq!(check(&checked), Ok(checked));
            }
        }
    }
}
