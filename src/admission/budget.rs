//! Keeps one namespace's objects from taking the memory that the others need.

use super::{Request, Verdict};
use crate::{
    api::{Kind, Object},
    model::{fault::Cause, input::limits},
};

pub fn check(request: &Request<'_>, object: &Object, verdict: &mut Verdict) {
    // Ending a Session must always work, and one has its own small limits.
    if request.kind == Kind::NodePool || (request.kind == Kind::Session && request.old.is_some()) {
        return;
    }
    verdict.growth = limits::memory(object).saturating_sub(request.old.map_or(0, limits::memory));
    let budget = request.settings.policy.max_memory_per_namespace.0;
    let used = request.neighbours.memory_of(request.namespace);
    if verdict.growth > 0 && used + verdict.growth > budget {
        let [used, budget] = [used, budget].map(|bytes| bytes as f64 / f64::from(1 << 20));
        let message = format!(
            "has objects that take {used:.1}Mi of Tollgate's memory, and this would pass its policy.maxMemoryPerNamespace \
             of {budget:.1}Mi; delete or shrink some, or ask whoever runs Tollgate"
        );
        verdict.faults.add(Cause::Forbidden, "metadata.namespace", message);
    }
}
