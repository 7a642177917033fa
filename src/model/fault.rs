use std::fmt;

/// One thing wrong with an object: the field, and a message that gives the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub field: String,
    pub cause: Cause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Required,
    Invalid,
    Duplicate,
    Forbidden,
    /// Admission refuses it. A stored Tunnel is served with the safer reading, and gets a warning.
    Ambiguous,
}

impl Fault {
    pub fn new(cause: Cause, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), cause, message: message.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

/// Gathers every fault of an object, so that one attempt shows them all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Faults(Vec<Fault>);

impl Faults {
    /// Enough for any honest mistake, and it bounds the size of a refusal or a status.
    pub const MAX: usize = 50;

    /// Keeps only the first fault of a field: one that has the wrong type is not also missing.
    pub fn push(&mut self, fault: Fault) {
        if self.0.len() < Self::MAX && !self.0.iter().any(|known| is_within(&fault.field, &known.field)) {
            self.0.push(fault);
        }
    }

    pub fn add(&mut self, cause: Cause, field: impl Into<String>, message: impl Into<String>) {
        self.push(Fault::new(cause, field, message));
    }

    /// The value, or `None` once its problem is recorded against `field`.
    pub fn check<T>(&mut self, field: impl fmt::Display, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(Cause::Invalid, field.to_string(), message)).ok()
    }

    /// Every item converted, or `None` with each failure recorded.
    pub fn convert<T, U: TryFrom<T, Error = String>>(&mut self, field: &str, given: Option<Vec<T>>) -> Option<Vec<U>> {
        let items = given.into_iter().flatten().enumerate();
        let checked: Vec<_> =
            items.map(|(index, item)| self.check(format!("{field}[{index}]"), item.try_into())).collect();
        checked.into_iter().collect()
    }

    pub fn require<T>(&mut self, field: impl fmt::Display, value: Option<T>, remedy: &str) -> Option<T> {
        if value.is_none() {
            self.add(Cause::Required, field.to_string(), format!("is required; {remedy}"));
        }
        value
    }

    pub fn touches(&self, field: &str) -> bool {
        self.0.iter().any(|fault| is_within(&fault.field, field) || is_within(field, &fault.field))
    }

    /// Removes the faults of one cause, and gives them.
    pub fn take(&mut self, cause: Cause) -> Self {
        Self(self.0.extract_if(.., |fault| fault.cause == cause).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Fault> {
        self.0.iter()
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Fault::to_string).collect::<Vec<_>>().join(". "))
    }
}

fn is_within(field: &str, parent: &str) -> bool {
    field.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// Users' text for a message: escaped, so that it stays on one line, and of bounded length.
pub fn quote(text: &str) -> String {
    format!("{:?}", clip(text, 80))
}

/// At most `max` characters of `text`.
pub fn clip(text: &str, max: usize) -> String {
    match text.chars().nth(max) {
        None => text.into(),
        Some(_) => text.chars().take(max.saturating_sub(3)).chain("...".chars()).collect(),
    }
}

/// The candidate that `typed` most likely misspells.
pub fn closest<S: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let typed = clip(typed, 64).to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&typed, &candidate.as_ref().to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= typed.len().div_ceil(4).min(3))
        .min_by(|(a, first), (b, second)| (a, first.as_ref()).cmp(&(b, second.as_ref())))
        .map(|(_, candidate)| candidate)
}
