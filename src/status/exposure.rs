//! Whether a router has admitted an exposing object.

use serde_json::Value;

use super::{conditions::Finding, reason::Reason};
use crate::model::{fault::clip, function::expose::Exposure};

/// The host, once it is admitted.
pub fn admitted(exposure: &Exposure, object: &Value) -> Result<String, Finding> {
    let status = &object["status"];
    let kind = exposure.router().kind();
    let pending =
        |hint: &str| Finding::no(Reason::NotAdmitted, format!("no router has admitted the {kind} yet; {hint}"));
    let refused = |condition: &Value| {
        let text = |field: &str| clip(condition[field].as_str().unwrap_or_default(), 400);
        Finding::no(
            Reason::RouteRefused,
            format!("the router refused the {kind}: {}: {}", text("reason"), text("message")),
        )
    };
    match exposure {
        Exposure::Ingress { host, .. } if list(&status["loadBalancer"]["ingress"]).next().is_some() => Ok(host.clone()),
        Exposure::Ingress { .. } => Err(pending("check its class, and that the controller publishes an address")),
        Exposure::HttpRoute { host, gateway } => {
            let ours = serde_json::json!(gateway);
            let is_ours = |parent: &&Value| {
                let reference = &parent["parentRef"];
                let namespace = reference.get("namespace").unwrap_or(&object["metadata"]["namespace"]);
                *namespace == ours["namespace"]
                    && ["name", "sectionName"].iter().all(|field| reference[field] == ours[field])
            };
            let conditions = list(&status["parents"]).filter(is_ours).flat_map(|parent| list(&parent["conditions"]));
            let current: Vec<_> = conditions
                .filter(|condition| condition["observedGeneration"] == object["metadata"]["generation"])
                .collect();
            let with = |type_: &str, status: &str| {
                current.iter().find(|found| found["type"] == type_ && found["status"] == status)
            };
            match (
                with("Accepted", "True").and(with("ResolvedRefs", "True")),
                with("Accepted", "False").or(with("ResolvedRefs", "False")),
            ) {
                (Some(_), _) => Ok(host.clone()),
                (None, Some(condition)) => Err(refused(condition)),
                (None, None) => Err(pending("check that the Gateway exists and its controller runs")),
            }
        }
        Exposure::Route { host: wanted } => {
            // A Route's status has no generation, but an entry for another host is surely old.
            let entries =
                list(&status["ingress"]).filter(|entry| wanted.as_ref().is_none_or(|wanted| entry["host"] == *wanted));
            let verdicts: Vec<_> = entries
                .map(|entry| (entry, list(&entry["conditions"]).find(|found| found["type"] == "Admitted")))
                .collect();
            let says =
                |verdict: Option<&Value>, status: &str| verdict.is_some_and(|condition| condition["status"] == status);
            let mut hosts = verdicts
                .iter()
                .filter(|(_, verdict)| says(*verdict, "True"))
                .filter_map(|(entry, _)| entry["host"].as_str());
            match (hosts.find(|host| !host.is_empty()), verdicts.first()) {
                (Some(host), _) => Ok(host.into()),
                (None, Some((_, Some(condition)))) if verdicts.iter().all(|(_, verdict)| says(*verdict, "False")) => {
                    Err(refused(condition))
                }
                _ => Err(pending("check that a router serves its namespace")),
            }
        }
    }
}

pub fn url(exposure: &Exposure, host: &str, routers_serve_https: bool) -> String {
    let has_tls = matches!(exposure, Exposure::Route { .. } | Exposure::Ingress { tls_secret: Some(_), .. });
    format!("{}://{host}", if has_tls || routers_serve_https { "https" } else { "http" })
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    fn verdict(exposure: &Exposure, status: &str) -> String {
        let object = value(&format!("{{metadata: {{namespace: dev, generation: 2}}, status: {status}}}"));
        admitted(exposure, &object).unwrap_or_else(|finding| finding.reason.to_string())
    }

    #[test]
    fn an_http_route_needs_both_conditions_from_our_parent_at_this_generation() {
        let gateway = serde_json::from_value(value("{name: web, namespace: dev}")).unwrap();
        let exposure = Exposure::HttpRoute { host: "a.test".into(), gateway };
        let good = "{parents: [{parentRef: {name: web}, conditions: [
            {type: Accepted, status: 'True', observedGeneration: 2}, {status: 'True', type: ResolvedRefs, observedGeneration: 2}]}]}";
        assert_eq!(verdict(&exposure, good), "a.test");
        for (from, to, expected) in [
            ("web", "other", "NotAdmitted"),
            ("web", "web, namespace: other", "NotAdmitted"),
            ("Refs, observedGeneration: 2", "Refs, observedGeneration: 1", "NotAdmitted"),
            ("{status: 'True'", "{status: 'False'", "RouteRefused"),
        ] {
            assert_eq!(verdict(&exposure, &good.replace(from, to)), expected, "{to}");
        }
    }

    #[test]
    fn a_route_is_refused_only_if_every_router_says_no() {
        let entry = |host: &str, status: &str| {
            format!("{{host: {host}, conditions: [{{type: Admitted, status: '{status}'}}]}}")
        };
        for (entries, expected) in [
            (vec![entry("a.test", "False"), entry("a.test", "True")], "a.test"),
            (vec![entry("a.test", "False"), entry("a.test", "Unknown")], "NotAdmitted"),
            (vec![entry("a.test", "False")], "RouteRefused"),
            (vec![entry("old.test", "True")], "NotAdmitted"),
        ] {
            let status = format!("{{ingress: [{}]}}", entries.join(", "));
            assert_eq!(verdict(&Exposure::Route { host: Some("a.test".into()) }, &status), expected, "{status}");
        }
    }
}
