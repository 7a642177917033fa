//! How `tollgate check` grows with its input.

use crate::{support::*, *};

pub fn measure() {
    let inputs = [20_000, 2_000].map(|count| {
        let proxies = (0..count / 500).map(|index| proxy(&format!("p{index}"), "{}"));
        let tunnels = (0..count)
            .map(|index| tunnel_on(&format!("p{}", index / 500), &format!("t{index}"), &format!("db{index}.test"), 1));
        proxies.chain(tunnels).collect::<String>()
    });
    let [large, small] = in_turns(5, |contender, _| {
        milliseconds(|| drop(pipe(&format!("{TOLLGATE} check -"), &inputs[contender]).ok()))
    });
    row("`check` of 20,000 Tunnels, beside 2,000", "ms", &large, &small, at_most(15.0));
}
