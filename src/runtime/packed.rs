//! JSON at rest in a cache.

use serde::{Serialize, de::DeserializeOwned};

/// What the most numerous objects, Tunnels and their Services, have in common. It affects size only.
const DICTIONARY: &[u8] = br#"
{"metadata":{"annotations":{"tollgate.dev/applied":"
","tollgate.dev/created-by":"
"},"creationTimestamp":"20
Z","labels":{"app.kubernetes.io/component":"tunnel","app.kubernetes.io/managed-by":"tollgate","app.kubernetes.io/name":"
","tollgate.dev/owner-kind":"Tunnel","tollgate.dev/owner-name":"","tollgate.dev/proxy":"default"},"name":"","namespace":"
","ownerReferences":[{"apiVersion":"ktunnels.int128.github.io/v1","kind":"Tunnel","name":"
","controller":true,"blockOwnerDeletion":true}],"resourceVersion":"","uid":"
"},"apiVersion":"v1","kind":"Service","spec":{"ports":[{"name":"proxy","protocol":"TCP","port":,"targetPort":
}],"selector":{"ktunnels.int128.github.io/proxy":"default"},"clusterIP":"10.","clusterIPs":["10.
"],"type":"ClusterIP","sessionAffinity":"None","ipFamilies":["IPv4"],"ipFamilyPolicy":"SingleStack","internalTrafficPolicy":"Cluster"},"status":{"loadBalancer":{}}}
{"metadata":{"name":"
"},"annotations":{"tollgate.dev/created-by":"
","tollgate.dev/decorated":"{\"labels\":{\"app.kubernetes.io/component\":\"tunnel\",\"app.kubernetes.io/managed-by\":\"tollgate\",\"app.kubernetes.io/name\":\"
\",\"tollgate.dev/proxy\":\"default\"}}","tollgate.dev/transit-port":""}},"spec":{"host":"
","port":5432,"proxy":{"name":"default"}},"status":{"conditions":[{"lastTransitionTime":"20
Z","message":"Proxy default serves port 
","observedGeneration":1,"reason":"Loaded","status":"True","type":"Ready"}],"observedGeneration":1,"proxy":"default","ready":true,"resolvedHost":"
.","transitPort":
"#;

/// Compressed JSON text: about a third of the text, and a thirtieth of the parsed tree.
#[derive(Clone)]
pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn new(value: &impl Serialize) -> Self {
        let json = serde_json::to_vec(value).unwrap_or_default();
        // Copied, as shrinking the roomy buffer in place would leave holes in the heap.
        Self(lz4_flex::block::compress_prepend_size_with_dict(&json, DICTIONARY).as_slice().into())
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn unpack<T: DeserializeOwned + Default>(&self) -> T {
        let json = lz4_flex::block::decompress_size_prepended_with_dict(&self.0, DICTIONARY).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{any_json, seeded};

    proptest! {
        #![proptest_config(seeded())]

        /// Also past 64 KiB, where the compressor changes its tables and the dictionary is out of reach.
        #[test]
        fn a_value_comes_back_whole(value in any_json(), start in 0..DICTIONARY.len(), copies in prop::sample::select(vec![0, 1, 100])) {
            let value = json!([value, String::from_utf8_lossy(&DICTIONARY[start..]).repeat(copies)]);
            prop_assert_eq!(Packed::new(&value).unpack::<Value>(), value);
        }
    }
}
