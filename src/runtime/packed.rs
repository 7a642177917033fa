//! JSON at rest in a cache.

use std::io::{self, Read};

use flate2::{
    Compress, Compression, Decompress,
    bufread::{ZlibDecoder, ZlibEncoder},
};
use serde::{Serialize, de::DeserializeOwned};

/// What the most numerous objects, Tunnels and their Services, have in common. It affects size only.
const DICTIONARY: &[u8] = br#"
{"metadata":{"annotations":{"tollgate.dev/applied":"
"},"creationTimestamp":"
","labels":{"app.kubernetes.io/component":"tunnel","app.kubernetes.io/managed-by":"tollgate","app.kubernetes.io/name":"
","tollgate.dev/owner-kind":"Tunnel","tollgate.dev/owner-name":"","tollgate.dev/proxy":"default"},"name":"","namespace":"
","ownerReferences":[{"apiVersion":"ktunnels.int128.github.io/v1","kind":"Tunnel","name":"
","controller":true,"blockOwnerDeletion":true}],"resourceVersion":"","uid":"
"},"apiVersion":"v1","kind":"Service","spec":{"ports":[{"name":"proxy","protocol":"TCP","port":,"targetPort":
}],"selector":{"ktunnels.int128.github.io/proxy":""},"clusterIP":"","clusterIPs":["
"],"type":"ClusterIP","sessionAffinity":"None","ipFamilies":["IPv4"],"ipFamilyPolicy":"SingleStack","internalTrafficPolicy":"Cluster"},"status":{"loadBalancer":{}}}
"},"annotations":{"tollgate.dev/created-by":"
","tollgate.dev/decorated":"{\"labels\":{\"app.kubernetes.io/component\":\"tunnel\",\"app.kubernetes.io/managed-by\":\"tollgate\",\"app.kubernetes.io/name\":\"
\",\"tollgate.dev/proxy\":\"\"}}","tollgate.dev/transit-port":""}},"spec":{"host":"
"}},"status":{"conditions":[{"lastTransitionTime":"Z","message":"
 serves port ","observedGeneration":1,"reason":"Loaded","status":"True","type":"Ready"}],"observedGeneration":1,"proxy":"","ready":true,"resolvedHost":"","transitPort":
"#;

/// Compressed JSON text: about a fifth of the text, and a fiftieth of the parsed tree.
pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn new(value: &impl Serialize) -> Self {
        let json = serde_json::to_vec(value).unwrap_or_default();
        // Copied, as shrinking the roomy buffer in place would leave holes in the heap.
        Self(deflate(&json).unwrap_or_default().as_slice().into())
    }

    pub fn unpack<T: DeserializeOwned + Default>(&self) -> T {
        serde_json::from_slice(&inflate(&self.0).unwrap_or_default()).unwrap_or_default()
    }
}

fn deflate(text: &[u8]) -> io::Result<Vec<u8>> {
    let mut state = Compress::new(Compression::new(3), false);
    state.set_dictionary(DICTIONARY)?;
    read_all(ZlibEncoder::new_with_compress(text, state))
}

fn inflate(packed: &[u8]) -> io::Result<Vec<u8>> {
    let mut state = Decompress::new(false);
    state.set_dictionary(DICTIONARY)?;
    read_all(ZlibDecoder::new_with_decompress(packed, state))
}

fn read_all(mut reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2 << 10);
    reader.read_to_end(&mut bytes).map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{any_json, seeded};

    proptest! {
        #![proptest_config(seeded())]

        /// Also past 32 KiB, where the dictionary is out of reach.
        #[test]
        fn a_value_comes_back_whole(value in any_json(), start in 0..DICTIONARY.len(), copies in prop::sample::select(vec![0, 1, 100])) {
            let value = json!([value, String::from_utf8_lossy(&DICTIONARY[start..]).repeat(copies)]);
            prop_assert_eq!(Packed::new(&value).unpack::<Value>(), value);
        }
    }
}
