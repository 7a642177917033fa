//! The keys that mean "everything" when they are absent. One with nothing under it is more likely a slip, such as
//! lines that were commented out or a template's empty value.

use serde_json::Value;

use crate::model::fault::{Cause, Faults};

pub fn check_tunnel(spec: &Value, faults: &mut Faults) {
    let mut keys = Keys { root: spec, prefix: "spec.", faults };
    keys.refuse_null("sessions", "would leave the Tunnel open; write required: true or false under it");
    keys.refuse_null("sessions.maxDuration", "would allow the longest Session; write a duration, or remove the key");
    keys.check_requirements("sessions");
    keys.refuse_null("postgres", "would log no statement; write login under it, or remove the key");
    keys.refuse_null(
        "postgres.memberOf",
        "would give everyone the login's own rights; name a group, or remove the key",
    );
    keys.refuse_empty("expose.sourceRanges", "would admit every client; list their ranges, or remove the key");
}

pub fn check_proxy(spec: &Value, faults: &mut Faults) {
    let mut keys = Keys { root: spec, prefix: "spec.", faults };
    keys.refuse_null("allowedDestinations", EVERY_DESTINATION);
    keys.check_allow_rules("allowedDestinations");
    for peer in keys.items("allowFrom") {
        for selector in ["podSelector", "namespaceSelector"] {
            for key in ["", ".matchLabels", ".matchExpressions"] {
                keys.refuse_null(
                    &format!("{peer}.{selector}{key}"),
                    "could select everything; fill it in, or write {} for that",
                );
            }
            let path = format!("{peer}.{selector}.matchLabels");
            let labels = keys.get(&path).and_then(Value::as_object).into_iter().flatten();
            for (label, _) in labels.filter(|(_, value)| value.is_null()) {
                keys.refuse(&format!("{path}.{label}"), "could select everything; write the label's value");
            }
        }
        keys.refuse_null(&format!("{peer}.ipBlock.except"), "would except nothing; list ranges, or remove the key");
    }
}

pub fn check_settings(settings: &Value, faults: &mut Faults) {
    let mut keys = Keys { root: settings, prefix: "", faults };
    let others = ["default", "deny", "requireSessions", "maxTunnelsPerNamespace"].map(|key| format!("policy.{key}"));
    for key in ["policy", "sessions.maxDuration"].into_iter().chain(others.iter().map(String::as_str)) {
        keys.refuse_null(key, "would restrict nothing; fill it in, or remove the key");
    }
    for key in ["policy.imagePrefixes", "functions.allowedDomains"] {
        keys.refuse_empty(key, "would allow everything; fill it in, or remove the key");
    }
    if settings["policy"]["default"] != "deny" {
        keys.refuse_empty("policy.allow", EVERY_DESTINATION);
    }
    keys.check_allow_rules("policy.allow");
    keys.items("policy.requireSessions").iter().for_each(|rule| keys.check_requirements(rule));
    for endpoint in keys.items("notices") {
        keys.refuse_empty(
            &format!("{endpoint}.namespaces"),
            "would send it every namespace's Sessions; list some, or remove the key",
        );
    }
    for rule in keys.items("policy.allow") {
        keys.refuse_empty(
            &format!("{rule}.namespaces"),
            "would apply in every namespace; list some, or remove the key",
        );
    }
}

const EVERY_DESTINATION: &str = "would allow every destination; list some, or remove the key";

struct Keys<'a> {
    root: &'a Value,
    prefix: &'a str,
    faults: &'a mut Faults,
}

impl<'a> Keys<'a> {
    fn get(&self, path: &str) -> Option<&'a Value> {
        path.split(['.', '[']).try_fold(self.root, |parent, step| match step.strip_suffix(']') {
            Some(index) => parent.get(index.parse::<usize>().ok()?),
            None => parent.get(step),
        })
    }

    fn items(&self, list: &str) -> Vec<String> {
        let count = self.get(list).and_then(Value::as_array).map_or(0, Vec::len);
        (0..count).map(|index| format!("{list}[{index}]")).collect()
    }

    fn has_items(&self, list: &str) -> bool {
        self.get(list).is_some_and(|value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()))
    }

    fn refuse(&mut self, path: &str, consequence: &str) {
        self.faults.add(Cause::Required, format!("{}{path}", self.prefix), format!("is empty, which {consequence}"));
    }

    fn refuse_null(&mut self, path: &str, consequence: &str) {
        if self.get(path).is_some_and(Value::is_null) {
            self.refuse(path, consequence);
        }
    }

    fn refuse_empty(&mut self, list: &str, consequence: &str) {
        if self.get(list).is_some() && !self.has_items(list) {
            self.refuse(list, consequence);
        }
    }

    fn check_requirements(&mut self, parent: &str) {
        for key in ["approval", "reason"] {
            self.refuse_null(&format!("{parent}.{key}"), "would require nothing; write required, or remove the key");
        }
    }

    fn check_allow_rules(&mut self, list: &str) {
        for rule in self.items(list) {
            self.refuse_empty(&format!("{rule}.ports"), "would allow every port; list some, or remove the key");
            let places = ["hosts", "cidrs"].map(|key| format!("{rule}.{key}"));
            if !places.iter().any(|list| self.has_items(list)) {
                places
                    .iter()
                    .for_each(|list| self.refuse_empty(list, "would allow every host; list some, or remove the key"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    #[test]
    fn an_empty_key_is_refused_only_where_it_would_open_something() {
        type Check = fn(&Value, &mut Faults);
        let cases: [(Check, &str, &[&str]); 8] = [
            (
                check_tunnel,
                "{sessions: null, expose: {sourceRanges: []}}",
                &["spec.sessions", "spec.expose.sourceRanges"],
            ),
            (
                check_tunnel,
                "{sessions: {maxDuration: null, approval: null}, expose: null, proxy: null}",
                &["spec.sessions.maxDuration", "spec.sessions.approval"],
            ),
            (check_proxy, "{allowedDestinations: null, allowFrom: null}", &["spec.allowedDestinations"]),
            (
                check_proxy,
                "allowedDestinations: [{hosts: [], cidrs: [a], ports: null}, {hosts: null, ports: [1]}]",
                &["spec.allowedDestinations[0].ports", "spec.allowedDestinations[1].hosts"],
            ),
            (
                check_proxy,
                "allowFrom: [{podSelector: {matchLabels: {a.b/c: null, d: ''}}, namespaceSelector: {matchLabels: null}}]",
                &["spec.allowFrom[0].podSelector.matchLabels.a.b/c", "spec.allowFrom[0].namespaceSelector.matchLabels"],
            ),
            (
                check_settings,
                "{policy: null, envoy: null, functions: {allowedDomains: []}}",
                &["policy", "functions.allowedDomains"],
            ),
            (
                check_settings,
                "policy: {allow: [], deny: [], requireSessions: null}",
                &["policy.requireSessions", "policy.allow"],
            ),
            (
                check_settings,
                "policy: {default: deny, allow: [{namespaces: [], hosts: [a]}]}",
                &["policy.allow[0].namespaces"],
            ),
        ];
        for (check, text, fields) in cases {
            let mut faults = Faults::default();
            check(&value(text), &mut faults);
            assert_eq!(Vec::from_iter(faults.iter().map(|fault| &fault.field)), fields, "{text}");
            assert!(faults.iter().all(|fault| fault.message.starts_with("is empty, which ")));
        }
    }
}
