//! Envoy's limits, sized from its container's memory limit.

use serde_json::{Value, json};

/// Envoy reads in slices of this size.
const SLICE_BYTES: u64 = 16 << 10;
const MIN_BUFFER_BYTES: u64 = 2 * SLICE_BYTES;
/// More brings no throughput.
const MAX_BUFFER_BYTES: u64 = 512 << 10;
/// A stalled download pins up to two buffers. With this many buffers to the limit, the 1,024 connections
/// that one Tunnel may have by default leave a third of it for Envoy itself.
const BUFFERS_IN_LIMIT: u64 = 3072;

/// The container's memory limit in bytes, if it has one.
#[derive(Clone, Copy, Debug)]
pub struct Memory(pub Option<u64>);

impl Memory {
    pub(super) fn buffer_bytes(self) -> u64 {
        let share = self.0.map_or(MAX_BUFFER_BYTES, |limit| limit / BUFFERS_IN_LIMIT / SLICE_BYTES * SLICE_BYTES);
        share.clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES)
    }

    /// Near the limit, Envoy refuses new connections and leaves the open ones alone.
    pub(super) fn overload_manager(self) -> Option<Value> {
        const HEAP: &str = "envoy.resource_monitors.fixed_heap";
        let at =
            |name: &str, share: f64| json!({"name": name, "triggers": [{"name": HEAP, "threshold": {"value": share}}]});
        Some(json!({
            "refresh_interval": "0.1s",
            "resource_monitors": [{
                "name": HEAP,
                "typed_config": {
                    "@type": "type.googleapis.com/envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig",
                    "max_heap_size_bytes": self.0?,
                },
            }],
            "actions": [
                at("envoy.overload_actions.shrink_heap", 0.75),
                at("envoy.overload_actions.reject_incoming_connections", 0.85),
            ],
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_follow_the_limit_within_bounds() {
        let kibibytes = |mebibytes: Option<u64>| Memory(mebibytes.map(|limit| limit << 20)).buffer_bytes() >> 10;
        assert_eq!([Some(64), Some(256), Some(1024), Some(8192), None].map(kibibytes), [32, 80, 336, 512, 512]);
        assert_eq!(Memory(None).overload_manager(), None);
    }
}
