//! The ends that no Session's status holds: those that are not written yet, and those of deleted Sessions.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{caches::sessions::SessionRecord, model::session::SessionId, plan::session::Standing, runtime::Key};

/// Deleted Sessions that wait for their pods. It bounds the memory while a pod is silent.
const MAX_DELETED: usize = 2000;

#[derive(Default)]
pub struct Ends {
    decided: Mutex<HashMap<SessionId, Standing>>,
    /// As they last were, until their pods have confirmed the end.
    deleted: Mutex<HashMap<SessionId, Arc<SessionRecord>>>,
}

impl Ends {
    /// Makes an end final, whether or not its status can be written. Returns whether it is new.
    pub fn decide(&self, id: &SessionId, standing: &Standing) -> bool {
        matches!(standing, Standing::Ends(..)) && self.decided.lock().insert(id.clone(), standing.clone()).is_none()
    }

    pub fn decided(&self, id: &SessionId) -> Option<Standing> {
        self.decided.lock().get(id).cloned()
    }

    pub fn note_deleted(&self, record: &SessionRecord) {
        self.deleted.lock().insert(record.id.clone(), record.clone().into());
    }

    pub fn deleted(&self, is_wanted: impl Fn(&SessionRecord) -> bool) -> Vec<Arc<SessionRecord>> {
        self.deleted.lock().values().filter(|record| is_wanted(record)).cloned().collect()
    }

    pub fn deleted_of(&self, proxy: &Key) -> Vec<Arc<SessionRecord>> {
        self.deleted(|record| record.proxy.as_ref() == Some(proxy))
    }

    pub fn is_full(&self) -> bool {
        self.deleted.lock().len() > MAX_DELETED
    }

    /// Its status has the end now.
    pub fn forget_decided(&self, id: &SessionId) {
        self.decided.lock().remove(id);
    }

    pub fn forget(&self, id: &SessionId) {
        self.forget_decided(id);
        self.deleted.lock().remove(id);
    }
}
