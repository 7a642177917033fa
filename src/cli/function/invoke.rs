//! `tollgate invoke`: one HTTP request to a Function, with curl's flags.

use std::{
    io::{Read, stdin},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use hyper::{
    HeaderMap, Method, Request,
    body::Bytes,
    header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderName, HeaderValue},
    http::{response::Parts, uri::PathAndQuery},
};
use tokio::time::timeout;

use super::Name;
use crate::{
    cli::{
        cluster, duration,
        terminal::{self, Progress, plain},
        write,
    },
    client::function::FunctionApi,
};

/// As with `curl --fail-with-body`.
const HTTP_ERROR: u8 = 22;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// The path, with any query.
    #[arg(default_value = "/")]
    path: String,
    /// The method. Defaults to GET, and with --data to POST.
    #[arg(short = 'X', long = "request", value_name = "METHOD")]
    method: Option<Method>,
    /// A header, as 'NAME: VALUE'. It can be repeated.
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// The body. @FILE sends that file as it is, and @- standard input. Several are joined with &.
    #[arg(short, long, allow_hyphen_values = true)]
    data: Vec<String>,
    /// Print the status and the headers before the body.
    #[arg(short, long)]
    include: bool,
    /// How long to wait for a ready pod. The answer may take any time.
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(args: Args, cluster: &cluster::Flags) -> Result<ExitCode> {
    let api = args.name.api(cluster)?;
    let request = args.request(&format!("{}.{}.svc", api.name, api.namespace()))?;
    let function = api.get().await?;
    tokio::select! {
        error = api.keep_awake(&function) => Err(error),
        result = call(&api, request, &args) => result,
    }
}

async fn call(api: &FunctionApi, request: Request<Bytes>, args: &Args) -> Result<ExitCode> {
    let mut progress = Progress::default();
    let pod = timeout(args.timeout, api.wait_for_pod(|why| progress.show(why))).await;
    let pod = pod.map_err(|_| {
        anyhow!("function/{} has no ready pod after {:?}; mend that, or raise --timeout", api.name, args.timeout)
    })??;
    let mut answer = api.send(&pod, request).await?;
    let mut is_read = !args.include || write(describe(&answer.head).as_bytes())?;
    while is_read && let Some(bytes) = answer.next().await? {
        is_read = write(&bytes)?;
    }
    let status = answer.head.status;
    if status.as_u16() < 400 {
        return Ok(ExitCode::SUCCESS);
    }
    terminal::error(&anyhow!("function/{} answered {status}", api.name));
    Ok(HTTP_ERROR.into())
}

fn describe(head: &Parts) -> String {
    let headers = head
        .headers
        .iter()
        .map(|(name, value)| format!("{name}: {}\n", plain(&String::from_utf8_lossy(value.as_bytes()))));
    format!("{:?} {}\n{}\n", head.version, head.status, String::from_iter(headers))
}

/// No error repeats a value, which may be a secret.
impl Args {
    fn request(&self, host: &str) -> Result<Request<Bytes>> {
        let path = format!("/{}", self.path.strip_prefix('/').unwrap_or(&self.path));
        let path: PathAndQuery =
            path.parse().ok().context("PATH has a character that a URL cannot; write a space as %20")?;
        let mut headers = HeaderMap::new();
        for (index, given) in self.headers.iter().enumerate() {
            let (name, value) =
                header(given).with_context(|| format!("header {} is not valid; write -H 'NAME: VALUE'", index + 1))?;
            headers.append(name, value);
        }
        let body = self.data.iter().map(|data| read(data)).collect::<Result<Vec<_>>>()?.join(&b'&');
        let method = self.method.clone().unwrap_or(if self.data.is_empty() { Method::GET } else { Method::POST });
        headers.entry(HOST).or_insert(host.parse()?);
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        if !self.data.is_empty() {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/x-www-form-urlencoded"));
        }
        if !self.data.is_empty() || !method.is_safe() {
            headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let mut request = Request::builder().method(method).uri(path).body(body.into())?;
        *request.headers_mut() = headers;
        Ok(request)
    }
}

fn header(text: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':')?;
    name.trim().parse().ok().zip(HeaderValue::from_bytes(value.trim().as_bytes()).ok())
}

fn read(data: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match data.strip_prefix('@') {
        None => bytes.extend(data.bytes()),
        Some("-") => drop(stdin().read_to_end(&mut bytes).context("--data: cannot read standard input")?),
        Some(path) => bytes = std::fs::read(path).with_context(|| format!("--data: cannot read {path}"))?,
    }
    Ok(bytes)
}
