//! The routes that the API server calls.

mod answer;
mod body;
mod install;
mod record;
mod review;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
};
use futures::{
    FutureExt,
    future::{try_join, try_join_all},
};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use prometheus::{HistogramVec, IntCounterVec};

use self::{
    answer::Answer,
    body::{Budget, Rejection},
    review::{Review, Unreadable},
};
use crate::{
    admission::{
        self, Verdict, Warning,
        patch::Operation,
        rights::on_tunnel,
        session::{self, Caller},
    },
    api::{Kind, Object},
    caches::{
        Caches, ktunnels,
        registry::{self, Reader},
    },
    config,
    model::{
        fault::{Cause, quote},
        settings::Settings,
    },
    runtime::{Key, access, metrics::Metrics, write},
};

/// How long a large object counts against its namespace's budget until the cache shows it, so that many
/// cannot pass at once.
const RESERVATION: Duration = Duration::from_secs(2);
const UNRESERVED_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Hook {
    Mutate,
    Validate,
}

/// Why a review gets no verdict.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}; ask whoever runs Tollgate")]
    Cache(#[from] write::Error),
    #[error("Tollgate has no keys for Sessions in its Secret {0}; ask whoever runs Tollgate")]
    NoKeys(String),
    #[error("{0}; try again")]
    Access(#[from] access::Error),
}

pub struct Webhook {
    client: Client,
    /// Tollgate's own.
    service: Key,
    caches: Arc<Caches>,
    settings: config::Current,
    budget: Budget,
    admissions: IntCounterVec,
    duration: HistogramVec,
    rejected: IntCounterVec,
    waived: IntCounterVec,
}

impl Webhook {
    pub fn new(
        client: Client,
        service: Key,
        caches: Arc<Caches>,
        settings: config::Current,
        metrics: &Metrics,
    ) -> prometheus::Result<Self> {
        let labels = ["webhook", "kind", "operation", "result"];
        let webhook = Self {
            client,
            service,
            caches,
            settings,
            budget: Budget::default(),
            admissions: metrics.counter("tollgate_admissions_total", "Reviews answered.", &labels)?,
            duration: metrics.seconds(
                "tollgate_admission_duration_seconds",
                "Time to answer a review.",
                &labels[..2],
            )?,
            rejected: metrics.counter(
                "tollgate_bad_requests_total",
                "Requests that were not usable reviews.",
                &["code"],
            )?,
            waived: metrics.counter("tollgate_policy_warnings_total", "Refusals waived by mode: warn.", &["kind"])?,
        };
        // A series that starts at 1 shows no increase, so an alert would miss the first error.
        webhook.rejected.with_label_values(&["400"]);
        for kind in Kind::ALL {
            webhook.waived.with_label_values(&[kind.name()]);
            for (name, operation) in
                ["mutate", "validate"].into_iter().flat_map(|name| [(name, "CREATE"), (name, "UPDATE")])
            {
                webhook.admissions.with_label_values(&[name, kind.name(), operation, "error"]);
            }
        }
        Ok(webhook)
    }

    pub fn router(self) -> Router {
        let route = |hook| {
            post(move |State(webhook): State<Arc<Self>>, request: Request| async move {
                webhook.respond(hook, request).await.unwrap_or_else(|rejection| {
                    webhook.rejected.with_label_values(&[rejection.0.as_str()]).inc();
                    rejection.into_response()
                })
            })
        };
        Router::new()
            .route("/mutate", route(Hook::Mutate))
            .route("/validate", route(Hook::Validate))
            .with_state(self.into())
    }

    async fn respond(&self, hook: Hook, request: Request) -> Result<Response, Rejection> {
        let started = Instant::now();
        let (head, body) = request.into_parts();
        let (body, _share) = self.budget.read(&head.headers, body).await?;
        let json = match Review::parse(&body) {
            Ok(review) => self.answer(hook, &review, started).await.into_json(),
            Err(Unreadable::Request(uid)) => {
                Answer::fail(&uid, 400, "the review's request has the wrong shape").into_json()
            }
            Err(Unreadable::NotAReview) => {
                return Err((StatusCode::BAD_REQUEST, "send an AdmissionReview with a request.uid\n"));
            }
        };
        Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
    }

    async fn answer<'a>(&self, hook: Hook, review: &'a Review<'_>, started: Instant) -> Answer<'a> {
        if let (Hook::Mutate, ("apps", "Deployment") | ("", "Service")) =
            (hook, (&*review.kind.group, &*review.kind.kind))
        {
            return Answer::allow(&review.uid, self.decorate_func_object(review));
        }
        if (&*review.kind.kind, &*review.operation) == (Kind::Session.name(), "DELETE") {
            self.record_deletion(review);
            return Answer::allow(&review.uid, Vec::new());
        }
        if hook == Hook::Validate && (review.operation == "DELETE" || review.kind.kind == "ConfigMap") {
            return self.judge_install(review);
        }
        let kind = Kind::find(&review.kind.group, &review.kind.kind).filter(|_| review.sub_resource.is_empty());
        let (Some(kind), operation @ ("CREATE" | "UPDATE")) = (kind, &*review.operation) else {
            return Answer::allow(&review.uid, Vec::new());
        };
        let answer = self.admit(hook, kind, review).await;
        if let (Kind::Session, "CREATE", Some(why)) = (kind, operation, answer.refusal()) {
            Self::record_refusal(review, why);
        }
        let name = if hook == Hook::Mutate { "mutate" } else { "validate" };
        self.admissions.with_label_values(&[name, kind.name(), operation, answer.result()]).inc();
        self.duration.with_label_values(&[name, kind.name()]).observe(started.elapsed().as_secs_f64());
        answer
    }

    async fn admit<'a>(&self, hook: Hook, kind: Kind, review: &'a Review<'_>) -> Answer<'a> {
        self.try_admit(hook, kind, review).await.unwrap_or_else(|error| {
            let Error::Access(cause) = &error else { return Answer::fail(&review.uid, 503, &error.to_string()) };
            tracing::warn!(error = %cause, "cannot check a user's rights");
            Answer::fail(&review.uid, 500, &error.to_string())
        })
    }

    async fn try_admit<'a>(&self, hook: Hook, kind: Kind, review: &'a Review<'_>) -> Result<Answer<'a>, Error> {
        let (patch, mut verdict) = match review.objects() {
            Ok((object, old)) if kind == Kind::Session && !review.is_terminating() => {
                Box::pin(self.judge_session(hook, review, &object, old.as_ref())).await?
            }
            Ok((object, old)) => self.judge(hook, kind, review, &object, old.as_ref(), None)?,
            Err(fault) => {
                let mut verdict = Verdict::default();
                verdict.faults.push(fault);
                (Vec::new(), verdict)
            }
        };
        // `/mutate` refuses too, as the schema's terser errors would otherwise come first. What it
        // lets through reaches `/validate`, which then asks and warns, so that each happens once.
        if hook == Hook::Mutate && verdict.faults.is_empty() {
            return Ok(Answer::allow(&review.uid, patch));
        }
        let is_large = verdict.growth > UNRESERVED_BYTES && verdict.faults.is_empty() && !review.dry_run;
        let reservation = is_large.then(|| self.caches.registry.usage.reserve(&review.namespace, verdict.growth));
        self.check_rights(review, &mut verdict).await?;
        if let Some(reservation) = reservation.filter(|_| verdict.faults.is_empty()) {
            tokio::spawn(tokio::time::sleep(RESERVATION).map(|()| drop(reservation)));
        }
        let mut answer = if verdict.faults.is_empty() {
            self.waived.with_label_values(&[kind.name()]).inc_by(verdict.waived as u64);
            Answer::allow(&review.uid, Vec::new())
        } else {
            let fields: Vec<_> = verdict.faults.iter().map(|fault| &fault.field).collect();
            let namespace = quote(&review.namespace);
            let name = quote(review.name());
            let user = quote(&review.user_info.username);
            tracing::info!(%kind, %namespace, %name, %user, ?fields, "refused");
            Answer::refuse(&review.uid, kind, review.name(), &verdict.faults)
        };
        answer.warnings = verdict.warnings.iter().map(Warning::line).collect();
        if self.caches.ktunnels_is_running() {
            answer.warnings.push(ktunnels::WAITING.into());
        }
        Ok(answer)
    }

    /// Both webhooks ask for the caller's rights, so that neither relies on the other being called.
    async fn judge_session(
        &self,
        hook: Hook,
        review: &Review<'_>,
        object: &Object,
        old: Option<&Object>,
    ) -> Result<(Vec<Operation>, Verdict), Error> {
        let keys = self.caches.session_keys().ok_or_else(|| Error::NoKeys(self.caches.keys_secret.to_string()))?;
        let user = review.user_info.whole();
        let (tunnel, verbs) = session::verbs_to_review(&user, &keys.signing, object, old);
        let rights = verbs.iter().map(|verb| on_tunnel(verb, &review.namespace, tunnel)).collect();
        let allowed = access::first_allowed(&self.client, &user, rights).await?;
        let caller = Caller {
            user: &user,
            verb: allowed.map(|allowed| verbs[allowed.index]),
            has_external_authorizer: allowed.is_some_and(|allowed| !allowed.is_by_rbac),
            key: &keys.signing,
            now: Timestamp::now().as_second(),
        };
        Ok(self.judge(hook, Kind::Session, review, object, old, Some(&caller))?)
    }

    fn judge(
        &self,
        hook: Hook,
        kind: Kind,
        review: &Review<'_>,
        object: &Object,
        old: Option<&Object>,
        caller: Option<&Caller<'_>>,
    ) -> Result<(Vec<Operation>, Verdict), write::Error> {
        let settings = self.settings.borrow().clone();
        let request = admission::Request { old, caller, ..self.request(kind, review, &settings) };
        if review.is_terminating() {
            return Ok((Vec::new(), request.validate_terminating(object)));
        }
        // A cache that is empty or stale would make a port or a name look free. Ending a Session needs none.
        if request.changes_spec(object) && request.is_in_scope(object) && (caller.is_none() || old.is_none()) {
            self.caches.registry.check(Reader::Admission(kind), &review.namespace)?;
            caller.map(|_| registry::check(&*self.caches.sessions, &review.namespace)).transpose()?;
        }
        Ok(match hook {
            Hook::Validate => (Vec::new(), request.validate(object)),
            Hook::Mutate => {
                let admitted = request.mutate(object);
                (admission::patch::between(object, &admitted), request.validate(&admitted))
            }
        })
    }

    /// It never refuses: these objects are not Tollgate's.
    fn decorate_func_object(&self, review: &Review<'_>) -> Vec<Operation> {
        let Some(Ok(metadata)) = review.object.as_ref().map(|object| object.metadata()) else { return Vec::new() };
        let before = Object { metadata, ..Object::default() };
        let settings = self.settings.borrow().clone();
        let after = self.request(Kind::Function, review, &settings).decorate_func_object(before.metadata.clone());
        admission::patch::between(&before, &after)
    }

    fn request<'a>(&'a self, kind: Kind, review: &'a Review<'_>, settings: &'a Settings) -> admission::Request<'a> {
        let user = Some(&*review.user_info.username);
        admission::Request {
            kind,
            namespace: &review.namespace,
            user,
            caller: None,
            old: None,
            settings,
            neighbours: &*self.caches,
        }
    }

    async fn check_rights(&self, review: &Review<'_>, verdict: &mut Verdict) -> Result<(), access::Error> {
        if verdict.privileged.is_empty() && verdict.rights.is_empty() {
            return Ok(());
        }
        let user = &review.user_info.whole();
        let may_run_pods = async {
            Ok(verdict.privileged.is_empty() || access::may_run_pods(&self.client, user, &review.namespace).await?)
        };
        let others = verdict.rights.iter().map(|needed| access::has_right(&self.client, user, needed.right.clone()));
        // Boxed, so that the reviews which need no call do not carry its large future.
        let (may_run_pods, others) = Box::pin(try_join(may_run_pods, try_join_all(others))).await?;
        for field in verdict.privileged.iter().filter(|_| !may_run_pods) {
            let message = "decides what a pod runs, so it needs the right to create pods or Deployments in this \
                           namespace; ask for that right, or leave the field as it was";
            verdict.faults.add(Cause::Forbidden, field, message);
        }
        for (needed, _) in verdict.rights.iter().zip(others).filter(|(_, is_allowed)| !is_allowed) {
            verdict.faults.add(Cause::Forbidden, needed.field, &needed.message);
        }
        Ok(())
    }
}
