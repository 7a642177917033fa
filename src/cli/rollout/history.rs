//! A Function's revisions, and the return to one.

use anyhow::{Context, Result, ensure};
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use super::target::{KindAndName, Resource};
use crate::{
    api::{
        Kind, Object,
        function::{FunctionStatus, Revision},
    },
    cli::{
        Output,
        function::Edit,
        print,
        terminal::{plain, plain_json, table},
    },
    client::function::FunctionApi,
    model::{
        fault::Faults,
        function::{
            Function,
            built::{Built, Needed},
            revision,
        },
        input::decode::decode,
    },
};

async fn read(client: &Client, target: &KindAndName) -> Result<(FunctionApi, Value, Vec<Revision>)> {
    ensure!(
        target.resource == Resource::Ours(Kind::Function),
        "only a function has revisions here; for a deployment, use `kubectl rollout`"
    );
    let api = FunctionApi::new(client.clone(), &target.name);
    let function = api.get().await?;
    let status: FunctionStatus = decode("status", &function["status"], &mut Faults::default());
    Ok((api, function, status.revisions.unwrap_or_default()))
}

pub async fn list(client: &Client, target: &KindAndName, output: Output) -> Result<()> {
    let (_, _, history) = read(client, target).await?;
    if output == Output::Json {
        return print(&plain_json(&json!(history)));
    }
    let row = |Revision { number, image, commit, time, .. }: &Revision| {
        [&number.to_string(), time, commit.as_deref().unwrap_or("-"), image].map(plain).into()
    };
    let header = ["REVISION", "TIME", "COMMIT", "IMAGE"].map(String::from).into();
    print(&table(&Vec::from_iter([header].into_iter().chain(history.iter().map(row)))))
}

pub async fn undo(client: &Client, target: &KindAndName, number: Option<i64>, edit: &Edit) -> Result<()> {
    let (api, function, history) = read(client, target).await?;
    let wanted = match number {
        Some(number) => history
            .iter()
            .find(|revision| revision.number == number)
            .with_context(|| format!("{target} has no revision {number}; see `tollgate rollout history {target}`"))?,
        None => {
            // A spec that is refused or is not built has no revision, so the one before it is the last.
            let built = built_of(&api.name, &function);
            let current = revision::name(&api.name, &revision::spec_of(&function["spec"], built.as_ref()));
            let earlier = history.iter().rfind(|revision| revision.name != current);
            earlier.with_context(|| format!("{target} has no earlier revision"))?
        }
    };
    let spec = revision::restore(api.revision_spec(&wanted.name).await?, &function["spec"]);
    let done = if edit.apply(&api, &function, &spec).await? { "returns to" } else { "already has the spec of" };
    print(&format!("{target}: {done} revision {}, which runs {}\n", wanted.number, plain(&wanted.image)))
}

fn built_of(name: &str, function: &Value) -> Option<Built> {
    let source = Function::check(name, &function["spec"], &mut Faults::default()).pod.source?;
    match source.needed(&Object::deserialize(function).ok()?) {
        Needed::Nothing(built) => Some(built),
        Needed::Build(_) | Needed::UnknownCommit => None,
    }
}
