//! `tollgate call`: the request of one run of a schedule. The Function's status quotes its error.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use hyper::{
    Request, Uri,
    body::Bytes,
    header::{CONTENT_LENGTH, HOST},
};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    cli::{duration, print},
    client::http,
};

const RETRY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The Function's address and the path.
    url: Uri,
    /// The schedule's name, which goes in the header Tollgate-Schedule.
    #[arg(long)]
    schedule: String,
    /// How long the whole call may take.
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(Args { url, schedule, timeout }: Args) -> Result<ExitCode> {
    let deadline = Instant::now() + timeout;
    let (authority, path) = url.authority().zip(url.path_and_query()).context("the URL needs a host and a path")?;
    let request = Request::post(path.as_str()).header(HOST, authority.as_str()).header(CONTENT_LENGTH, 0);
    let request = request.header("tollgate-schedule", schedule).body(Bytes::new())?;
    let connection = connect(authority.host(), authority.port_u16().unwrap_or(80), deadline).await?;
    let exchange = async {
        let (head, mut body) =
            http::send(connection, request).await.context("the Function gave no answer")?.into_parts();
        while body.frame().await.transpose().context("the answer was cut short")?.is_some() {}
        anyhow::Ok(head.status)
    };
    let status = timeout_at(deadline, exchange)
        .await
        .ok()
        .with_context(|| format!("no whole answer within its timeout of {timeout:?}"))??;
    // The query is left out, as it may hold a token.
    let result = format!("POST {} was answered with {status}", url.path());
    ensure!(status.is_success(), result);
    print(&(result + "\n")).map(|()| ExitCode::SUCCESS)
}

/// Nothing has been sent yet, so it is safe to try again. The Function may be between two pods.
async fn connect(host: &str, port: u16, deadline: Instant) -> Result<TcpStream> {
    let mut cause = "no answer".to_string();
    while Instant::now() < deadline {
        match timeout_at(deadline, TcpStream::connect((host, port))).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error)) => cause = error.to_string(),
            Err(_) => break,
        }
        sleep(RETRY).await;
    }
    bail!(
        "cannot connect to {host}: {cause}; check that the Function is ready, and that no NetworkPolicy is in the way"
    )
}
