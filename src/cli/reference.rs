//! Generates the reference pages from the code, and fails when they have drifted.

use std::fmt::Write;

use clap::CommandFactory;
use serde_json::{Value, json};

use super::Cli;
use crate::{
    api::{self, Kind},
    model::settings::Settings,
    status::reason::Reason,
    testing::assert_generated,
};

fn page(path: &str, title: &str, body: &str) {
    assert_generated(
        path,
        &format!("# {title}\n\n<!-- Written from the code by `make generate`. -->\n\n{}\n", body.trim_end()),
    );
}

fn cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}

fn schema_of<T: schemars::JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    json!(settings.into_generator().into_root_schema_for::<T>())
}

fn type_of(schema: &Value) -> String {
    match (schema["type"].as_str(), schema["enum"].as_array()) {
        (_, Some(choices)) => {
            choices.iter().filter_map(Value::as_str).map(|choice| format!("`{choice}`")).collect::<Vec<_>>().join(", ")
        }
        (Some("array"), _) => format!("list of {}", type_of(&schema["items"])),
        (Some("object"), _) if schema["properties"].is_null() => "map".into(),
        (Some(name), _) => name.into(),
        (None, _) => "value".into(),
    }
}

/// A table of every field under `schema`. A shape that recurs is spelled out once.
fn fields(schema: &Value) -> String {
    fn walk(path: &str, schema: &Value, seen: &mut Vec<(Value, String)>, out: &mut String) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let (inner, suffix) = if field["type"] == "array" { (&field["items"], "[]") } else { (field, "") };
            let path = format!("{path}{name}");
            let shape = &inner["properties"];
            let first = seen
                .iter()
                .find(|(known, _)| known == shape)
                .map(|(_, first)| format!(" Its fields are those of `{first}`."));
            let description =
                cell(field["description"].as_str().unwrap_or_else(|| panic!("{path} has no description")));
            writeln!(out, "| `{path}` | {} | {description}{} |", type_of(field), first.as_deref().unwrap_or_default())
                .unwrap();
            if first.is_none() && shape.is_object() {
                seen.push((shape.clone(), path.clone()));
                walk(&format!("{path}{suffix}."), inner, seen, out);
            }
        }
    }
    let mut out = String::from("| field | type | meaning |\n|---|---|---|\n");
    walk("", schema, &mut Vec::new(), &mut out);
    out
}

#[test]
fn the_shipped_crds_are_what_the_binary_prints() {
    for path in ["manifests/crds/crds.yaml", "manifests/chart/files/crds.yaml"] {
        assert_generated(path, &super::yaml(&Kind::ALL.map(api::crd)).unwrap());
    }
}

/// In the layout that kubeconform looks for.
#[test]
fn the_json_schemas_are_current() {
    fn convert(schema: &mut Value) {
        let Some(fields) = schema.as_object_mut() else { return };
        let is_open = fields.contains_key("x-kubernetes-preserve-unknown-fields");
        // Only a quantity has no type.
        if is_open && !fields.contains_key("type") {
            fields.insert("type".into(), json!(["number", "string", "null"]));
        } else if let Some(Value::String(type_)) = fields.get("type") {
            // The API server drops a null.
            fields.insert("type".into(), json!([type_, "null"]));
        }
        fields.retain(|keyword, _| {
            !keyword.starts_with("x-kubernetes") && !["format", "default", "nullable"].contains(&keyword.as_str())
        });
        fields.get_mut("enum").and_then(Value::as_array_mut).into_iter().for_each(|choices| choices.push(Value::Null));
        for (keyword, value) in fields.iter_mut() {
            match (keyword.as_str(), value) {
                ("properties", Value::Object(properties)) => properties.values_mut().for_each(convert),
                ("items" | "additionalProperties", value) => convert(value),
                _ => {}
            }
        }
        if fields.contains_key("properties") && !is_open {
            fields.insert("additionalProperties".into(), false.into());
        }
    }
    for kind in Kind::ALL {
        let resource = kind.resource();
        let mut schema = api::crd(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        convert(&mut schema);
        let head = json!({"apiVersion": {"const": resource.api_version}, "kind": {"const": resource.kind}, "metadata": {"type": "object"}});
        let required = ["apiVersion", "kind", "metadata"];
        let dialect = "http://json-schema.org/draft-07/schema#";
        json_patch::merge(
            &mut schema,
            &json!({"$schema": dialect, "type": "object", "required": required, "properties": head}),
        );
        let path =
            format!("manifests/schemas/{}/{}_{}.json", resource.group, resource.kind.to_lowercase(), resource.version);
        assert_generated(&path, &format!("{schema:#}\n"));
    }
}

/// With this schema, Helm refuses a misspelt setting before any pod fails on it.
#[test]
fn the_charts_schema_of_the_settings_is_current() {
    fn without_descriptions(schema: &mut schemars::Schema) {
        for keyword in ["description", "title", "default", "format", "$schema"] {
            schema.remove(keyword);
        }
    }
    let settings = schemars::generate::SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(schemars::transform::RecursiveTransform(without_descriptions));
    let mut values: Value = serde_json::from_str(include_str!("../../manifests/chart/values.schema.json")).unwrap();
    values["properties"]["settings"] = json!(settings.into_generator().into_root_schema_for::<Settings>());
    assert_generated("manifests/chart/values.schema.json", &format!("{values:#}\n"));
}

#[test]
fn the_chart_has_the_crates_version() {
    let chart = crate::testing::value(include_str!("../../manifests/chart/Chart.yaml"));
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}

#[test]
fn the_api_reference_is_current() {
    let sections = Kind::ALL.map(|kind| {
        let schema = &api::crd(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let about = schema["description"].as_str().unwrap();
        format!("## {kind}\n\n`apiVersion: {}`\n\n{about}\n\n{}\n", kind.resource().api_version, fields(schema))
    });
    page("docs/api.md", "API", &("Look up a field of a manifest here.\n\n".to_string() + &sections.concat()));
}

#[test]
fn the_settings_reference_is_current() {
    let about = "Look up a setting here. The settings are one YAML file, named by `--config`. In a cluster it is the key `config.yaml` of the ConfigMap \
                 `tollgate`. Every key is optional, and an unknown one is refused.";
    page("docs/settings.md", "Settings", &format!("{about}\n\n{}", fields(&schema_of::<Settings>())));
}

#[test]
fn the_troubleshooting_page_is_current() {
    let mut body = String::from(
        "If an object is not Ready, look up its reason here. `kubectl get tollgate` shows each object's reason, and `kubectl describe` its message. \
         An object that is not ready for one reason for 5 s also gets an Event.\n\n| reason | meaning and remedy |\n|---|---|\n",
    );
    for reason in schema_of::<Reason>()["oneOf"].as_array().unwrap() {
        let name = reason["enum"][0].as_str().unwrap();
        let meaning = reason["description"].as_str().unwrap();
        writeln!(body, "| `{name}` | {} |", cell(meaning)).unwrap();
    }
    page("docs/troubleshooting.md", "Troubleshooting", &body);
}

#[test]
fn the_cli_reference_is_current() {
    fn describe(command: &mut clap::Command, out: &mut String) {
        let name = command.get_bin_name().unwrap_or("tollgate").to_string();
        let help = command.render_help().to_string();
        writeln!(out, "## {name}\n\n```text\n{}\n```\n", help.trim_end()).unwrap();
        command
            .get_subcommands_mut()
            .filter(|command| command.get_name() != "help")
            .for_each(|command| describe(command, out));
    }
    let mut command = Cli::command();
    let mut body = String::from("Look up a command or a flag here.\n\n");
    command.build();
    describe(&mut command, &mut body);
    page("docs/cli.md", "Command line", &body);
}

#[tokio::test]
async fn the_metrics_reference_is_current() {
    let mut body = String::from(
        "Look up a metric here, to write a query or an alert. Each replica serves these at `/metrics` on port 8080, beside the usual `process_` metrics. Reconcile and queue \
         metrics move on the leader only, and the counts of objects are the same on every replica.\n\n\
         | metric | type | labels | meaning |\n|---|---|---|---|\n",
    );
    for (name, (type_, labels, help)) in crate::app::all_metrics().catalogue() {
        writeln!(body, "| `{name}` | {type_} | {} | {} |", labels.join(", "), cell(&help)).unwrap();
    }
    page("docs/metrics.md", "Metrics", &body);
}
