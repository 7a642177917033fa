//! One copy of each name, however many records hold it.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;

pub fn intern(text: &str) -> Arc<str> {
    static TEXTS: LazyLock<Mutex<Texts>> = LazyLock::new(Mutex::default);
    TEXTS.lock().intern(text)
}

#[derive(Default)]
struct Texts(HashSet<Arc<str>>);

impl Texts {
    fn intern(&mut self, text: &str) -> Arc<str> {
        if let Some(known) = self.0.get(text) {
            return known.clone();
        }
        // Before the table grows, the texts that nothing holds make way. The room keeps this rare.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|known| Arc::strong_count(known) > 1);
            self.0.reserve(self.0.len() / 4);
        }
        let new = Arc::<str>::from(text);
        self.0.insert(new.clone());
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_shared_while_it_is_held_and_forgotten_afterwards() {
        let mut texts = Texts::default();
        let held = texts.intern("held");
        (0..10_000).for_each(|index| drop(texts.intern(&index.to_string())));
        assert!(Arc::ptr_eq(&held, &texts.intern("held")));
        assert!(texts.0.capacity() < 16, "{}", texts.0.capacity());
    }
}
