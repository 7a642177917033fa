//! Chooses a proxy from the environment, as Go does.

use std::net::IpAddr;

use anyhow::{Context, Result};
use hyper::Uri;
use ipnet::IpNet;

pub fn parse(proxy: String) -> Result<Uri> {
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    url.parse().context("the proxy is not a URL; write it as http://HOST:PORT")
}

pub fn from_environment(url: &Uri) -> Option<String> {
    let variable = |name: &str| {
        let mut values = [name.to_uppercase(), name.into()].into_iter().filter_map(|name| std::env::var(name).ok());
        values.find(|value| !value.is_empty())
    };
    let proxy = variable(&format!("{}_proxy", url.scheme_str()?))?;
    (!is_exempt(url, &variable("no_proxy").unwrap_or_default())).then_some(proxy)
}

/// Whether `url` is reached without the proxy, by Go's rules.
fn is_exempt(url: &Uri, no_proxy: &str) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let address = host.parse::<IpAddr>().ok();
    let port = format!(":{}", url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 }));
    let covers = |entry: &str| {
        let name = entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']', '*']);
        match (entry.parse::<IpNet>(), address) {
            (Ok(range), Some(address)) => range.contains(&address),
            _ => entry == "*" || name == host || host.ends_with(&format!(".{}", name.trim_start_matches('.'))),
        }
    };
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || no_proxy.to_lowercase().split(',').map(str::trim).filter(|entry| !entry.is_empty()).any(covers)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn no_proxy_covers_subdomains_ranges_and_ports() {
        let url = "https://API.corp.test".parse().unwrap();
        for entry in ["*", "corp.test", ".corp.test", "*.corp.test", "a, api.corp.test:443,"] {
            assert!(is_exempt(&url, entry), "{entry}");
        }
        for entry in ["", ",", "orp.test", ".api.corp.test", "corp.test:6443", "10.0.0.0/8"] {
            assert!(!is_exempt(&url, entry), "{entry}");
        }
        assert!(is_exempt(&"https://[fd00::1]:6443".parse().unwrap(), "fd00::/8"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn an_entry_is_unaffected_by_its_neighbours(before in ".{0,20}", after in ".{0,20}") {
            let list = format!("{before},corp.test,{after}");
            prop_assert!(is_exempt(&"https://api.corp.test".parse().unwrap(), &list));
        }
    }
}
