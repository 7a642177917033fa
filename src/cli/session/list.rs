//! `tollgate session list`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use k8s_openapi::jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde_json::json;

use super::{has_no_session, list_or_warn, near_match};
use crate::{
    api::session::SessionState,
    cli::{
        self, print,
        terminal::{self, plain, plain_json},
    },
    client::session::SessionApi,
    record::{Summary, csv},
};

/// The states, and then the reasons for an end.
const STATES: [&str; 15] = [
    "Pending",
    "Active",
    "Ending",
    "Ended",
    "Denied",
    "Expired",
    "Lapsed",
    "Revoked",
    "TunnelChanged",
    "RequirementNotMet",
    "OutOfScope",
    "Deleting",
    "Uninstalled",
    "ProxyFull",
    "NotSigned",
];

#[derive(clap::Args)]
pub struct Args {
    /// Only this user's Sessions.
    #[arg(long = "user", value_name = "USER")]
    holder: Option<String>,
    /// Only those for this Tunnel.
    #[arg(long, value_name = "NAME")]
    tunnel: Option<String>,
    /// Only those in one of these states, or that ended for one of these reasons.
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = STATES)]
    state: Vec<String>,
    /// Only those that lasted until this time or later: a duration ago, a date in UTC, or a time such as 2027-01-04T09:00:00Z.
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only those that were asked for before this time.
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// In every namespace that you may read.
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The format of the result.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
    Csv,
}

fn time(text: &str) -> Result<Timestamp, String> {
    // A date alone, as a time without its offset would be read as midnight.
    let date = || Some(text).filter(|text| text.len() == 10)?.parse::<Date>().ok()?.to_zoned(TimeZone::UTC).ok();
    let ago = || Timestamp::now().checked_sub(cli::duration(text).ok()?).ok();
    let found = text.parse().ok().or_else(|| date().map(|date| date.timestamp())).or_else(ago);
    found
        .ok_or("write a duration such as 24h, a date such as 2027-01-04, or a time such as 2027-01-04T09:00:00Z".into())
}

impl Args {
    fn selects(&self, session: &Summary) -> bool {
        let names = [session.state.map(|state| state.to_string()), session.end_reason.clone()];
        let has_state = |wanted: &String| names.iter().flatten().any(|name| name.eq_ignore_ascii_case(wanted));
        let parse = |time: &String| time.parse::<Timestamp>().ok();
        // An end that is not confirmed may still have connections.
        let last = session.closed_at.as_ref().or(session.ended_at.as_ref());
        let last = last.filter(|_| session.state == Some(SessionState::Ended)).and_then(parse);
        self.holder.as_ref().is_none_or(|user| session.user == *user)
            && self.tunnel.as_ref().is_none_or(|tunnel| session.tunnel == *tunnel)
            && (self.state.is_empty() || self.state.iter().any(has_state))
            && self.since.zip(last).is_none_or(|(since, last)| last >= since)
            && self.until.zip(parse(&session.requested_at)).is_none_or(|(until, first)| first < until)
    }
}

pub async fn run(sessions: &SessionApi, args: &Args) -> Result<ExitCode> {
    let mut sessions = list_or_warn(sessions, args.all_namespaces).await?;
    let mistake = args.holder.as_ref().and_then(|user| Some((user, near_match(user, &sessions)?)));
    sessions.retain(|session| args.selects(session));
    print(&match args.output {
        Output::Json => plain_json(&json!({"sessions": sessions})),
        Output::Csv => csv::table(&sessions),
        Output::Text => table(&sessions, args.all_namespaces),
    })?;
    if let Some((user, advice)) = mistake {
        bail!("{}; {advice}", has_no_session(user));
    }
    Ok(ExitCode::SUCCESS)
}

fn table(sessions: &[Summary], with_namespace: bool) -> String {
    let head = [
        "NAMESPACE",
        "NAME",
        "USER",
        "TUNNEL",
        "STATE",
        "FROM",
        "UNTIL",
        "APPROVED BY",
        "ENDED BY",
        "DESTINATION",
        "DURATION",
        "REASON",
    ];
    let row = |session: &Summary| {
        let state = match session.state {
            Some(SessionState::Ended) => session.end_reason.clone(),
            other => other.map(|state| state.to_string()),
        };
        [
            Some(&session.namespace),
            Some(&session.name),
            Some(&session.user),
            Some(&session.tunnel),
            state.as_ref(),
            session.started_at.as_ref(),
            session.ended_at.as_ref().or(session.expires_at.as_ref()),
            session.approved_by.as_ref(),
            session.ended_by.as_ref(),
            Some(&session.destination),
            Some(&session.duration),
            Some(&session.reason),
        ]
        .map(|cell| cell.filter(|cell| !cell.is_empty()).map_or("-".into(), |cell| plain(cell)))
    };
    let rows = [head.map(String::from)].into_iter().chain(sessions.iter().map(row));
    terminal::table(&Vec::from_iter(rows.map(|row| row[usize::from(!with_namespace)..].to_vec())))
}
