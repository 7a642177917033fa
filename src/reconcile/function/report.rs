//! A Function's status.

use super::{Functions, Pass};
use crate::{
    api::{
        Kind,
        function::{Deployer, FunctionStatus},
    },
    reconcile::findings::{failed, unusable},
    render::keda,
    runtime::{Key, controller::Failure},
    status::{
        conditions::{BUILT, EXPOSED, Finding, POLICY_WARNING, READY},
        exposure,
        reason::Reason,
        workload::{AtZeroReplicas, Workload},
    },
};

impl Functions {
    /// The status, and its Ready condition.
    pub(super) fn status(&self, pass: &Pass, failure: Option<&Failure>) -> (FunctionStatus, Finding) {
        let Pass { subject, record, settings, obstacle, warning, build, .. } = pass;
        let (Key { namespace, name }, is_keda) = (&subject.key, record.function.deployer == Deployer::Keda);
        let zero = if is_keda { AtZeroReplicas::Idle } else { AtZeroReplicas::Stopped("spec.scale") };
        let workload = self.0.workload(Kind::Function, &subject.key, &subject.key, zero);
        let scaled_objects = &self.0.caches.scaled_objects.cache;

        let mut status: FunctionStatus = subject.status();
        let admitted = self.admitted(pass);
        let url = admitted.map(|admitted| {
            admitted.map(|(host, wanted)| exposure::url(&wanted.exposure, &host, settings.functions.https))
        });
        // An invalid spec leaves the route as it is, and so its host.
        if record.stored.faults.is_empty() && !record.stored.is_terminating {
            status.host = pass.wanted().and_then(|wanted| wanted.exposure.host()).map(String::from);
        }
        status.url = url.clone().and_then(Result::ok);
        let exposed = url
            .map(|url| url.map_or_else(|refusal| refusal, |url| Finding::yes(Reason::Admitted, format!("at {url}"))));
        let ready = obstacle
            .clone()
            .or_else(|| failed(failure))
            .or_else(|| build.finding.clone().filter(|built| !built.is_true))
            .or_else(|| unusable(&**scaled_objects, namespace, "KEDA's HTTP add-on").filter(|_| is_keda))
            .unwrap_or_else(|| match (Workload::serving(workload.as_ref()), &exposed) {
                (serving, Some(exposed)) if serving.is_true && !exposed.is_true => exposed.clone(),
                (serving, _) => serving,
            });

        status.address = workload.as_ref().map(|_| match is_keda {
            true => format!("http://{}:{}", keda::bridge_host(namespace, name), keda::INTERCEPTOR_PORT),
            false => format!("http://{name}.{namespace}.svc"),
        });
        status.replicas = workload.as_ref().map(|workload| workload.rollout.replicas.current);
        status.ready_replicas = workload.as_ref().map(|workload| workload.rollout.replicas.ready);
        status.observed_generation = Some(subject.generation);
        (status.built_source, status.built_image) =
            build.image.clone().map(|(source, image)| (source, image.as_str().into())).unzip();
        let stamp = subject.stamp();
        stamp.set(&mut status.conditions, BUILT, build.finding.as_ref());
        stamp.set(&mut status.conditions, READY, Some(&ready));
        Workload::stamp(workload.as_ref(), stamp, &mut status.conditions);
        stamp.set(&mut status.conditions, EXPOSED, exposed.as_ref());
        stamp.set(&mut status.conditions, POLICY_WARNING, warning.as_ref());
        (status, ready)
    }
}
