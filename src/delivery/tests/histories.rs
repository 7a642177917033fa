//! Runs `Delivery` against a model of pods, kubelets and leaders, in any order of events.

use proptest::prelude::*;

use super::*;

const PODS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Event {
    /// The Session ends, and the Tunnel is edited. Each happens once.
    End,
    Edit,
    Start(usize),
    Connect(usize),
    Sync(usize),
    Delete(usize),
    ForceDelete(usize),
    CutOff(usize),
    BringBack(usize),
    NewLeader,
    Wait(u32),
}

fn event() -> impl Strategy<Value = Event> {
    use Event::*;
    let of_pod =
        (0..PODS, prop::sample::select(&[Start, Start, Connect, Sync, Delete, ForceDelete, CutOff, BringBack][..]));
    prop_oneof![
        8 => of_pod.prop_map(|(pod, event): (usize, fn(usize) -> Event)| event(pod)),
        3 => prop::sample::select(&[End, Edit, NewLeader][..]),
        2 => (1..40u32).prop_map(Wait),
    ]
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Files {
    is_ended: bool,
    is_edited: bool,
}

impl Files {
    fn version(self) -> String {
        format!("{}{}", u8::from(self.is_ended), u8::from(self.is_edited))
    }

    fn route(self) -> &'static str {
        if self.is_edited { "guarded" } else { "old" }
    }
}

/// What is really the case.
struct Pod {
    facts: PodFacts,
    files: Files,
    has_connections: bool,
    is_closed: bool,
    is_cut_off: bool,
    exits_at: Option<Instant>,
}

impl Pod {
    fn has_exited(&self, now: Instant) -> bool {
        self.exits_at.is_some_and(|at| now >= at)
    }

    fn serves(&self, has_it: bool, now: Instant) -> bool {
        has_it && !self.has_exited(now) && (self.has_connections || !self.is_closed)
    }

    fn answer(&self, now: Instant) -> Answer {
        if self.is_cut_off || self.has_exited(now) {
            return Answer::None(if self.is_cut_off { Silence::Unreachable } else { Silence::Absent });
        }
        let connections = u8::from(self.has_connections);
        let chain = if self.files.is_ended { String::new() } else { chain(connections) };
        let lines = [&*cluster(self.files.route(), 1, connections), &chain, if self.is_closed { CLOSED } else { "" }];
        answer(&self.files.version(), &lines)
    }

    fn sync(&mut self, files: Files) {
        if !self.is_cut_off && self.facts.phase == Phase::Ready && self.files != files {
            (self.files, self.has_connections) = (files, false);
        }
    }
}

struct Cluster {
    proxy: Proxy,
    files: Files,
    pods: BTreeMap<usize, Pod>,
    /// Whether a nudge makes the kubelet sync.
    heeds_nudges: bool,
}

impl Cluster {
    fn apply(&mut self, event: Event) {
        let (now, files) = (self.proxy.now, self.files);
        let mut on = |index, change: &dyn Fn(&mut Pod)| self.pods.get_mut(&index).into_iter().for_each(change);
        let delete = |pod: &mut Pod, phase| {
            pod.facts.phase = if pod.facts.phase == Phase::Deleted { Phase::Deleted } else { phase };
            // A kubelet that is cut off does not hear of it.
            pod.exits_at = pod.exits_at.or((!pod.is_cut_off).then(|| now + pod.facts.termination_grace));
        };
        match event {
            Event::End => self.files.is_ended = true,
            Event::Edit => self.files.is_edited = true,
            Event::Start(index) => drop(self.pods.entry(index).or_insert_with(|| Pod {
                facts: facts(index, Phase::Ready),
                files,
                has_connections: false,
                is_closed: false,
                is_cut_off: false,
                exits_at: None,
            })),
            Event::Connect(index) => on(index, &|pod| pod.has_connections |= !pod.is_closed),
            Event::Sync(index) => on(index, &|pod| pod.sync(files)),
            Event::Delete(index) => on(index, &|pod| delete(pod, Phase::Terminating)),
            Event::ForceDelete(index) => on(index, &|pod| delete(pod, Phase::Deleted)),
            Event::CutOff(index) => on(index, &|pod| pod.is_cut_off = true),
            Event::BringBack(index) => on(index, &|pod| {
                pod.is_cut_off = false;
                if pod.facts.phase != Phase::Ready {
                    delete(pod, pod.facts.phase);
                }
            }),
            // It knows only the pods in the Proxy's status.
            Event::NewLeader => {
                let recorded = Vec::from_iter(take(&mut self.proxy.delivery).pods().cloned());
                recorded
                    .into_iter()
                    .for_each(|pod| self.proxy.delivery.recall(PodFacts { phase: Phase::NotReady, ..pod }, now));
            }
            Event::Wait(_) => {}
        }
    }

    /// Both controllers have a pass, a second after the last.
    fn tick(&mut self) {
        let now = self.proxy.after(SECOND).now;
        let place = if self.files.is_ended { SessionPlace::Ended } else { SessionPlace::Served };
        self.proxy.publish(&self.files.version(), &[route(self.files.route())], place);
        let delivery = &mut self.proxy.delivery;
        let counts = |pod: &&Pod| match pod.facts.phase {
            Phase::Deleted => delivery.pods().any(|known| known.uid == pod.facts.uid),
            _ => pod.is_cut_off || !pod.has_exited(now),
        };
        let listed = Vec::from_iter(self.pods.values().filter(counts));
        // Kubernetes is quicker here than in life, but still within `NODE_MONITOR`.
        let node_state = |pod: &Pod| if pod.is_cut_off { NodeState::NotReady } else { NodeState::Ready };
        delivery.set_pods(
            listed.iter().map(|pod| PodFacts { node_state: node_state(pod), ..pod.facts.clone() }).collect(),
            true,
            now,
        );
        delivery.note_answers(listed.iter().map(|pod| (pod.facts.uid.clone(), pod.answer(now))).collect(), now);
        for (facts, step) in delivery.take_steps(now) {
            let pod = self.pods.values_mut().find(|pod| pod.facts.uid == facts.uid).unwrap();
            match step {
                Step::Nudge if self.heeds_nudges => pod.sync(self.files),
                Step::Close => pod.is_closed = true,
                Step::Stop if pod.facts.phase == Phase::Ready => (pod.is_closed, pod.has_connections) = (false, false),
                Step::Stop => pod.exits_at = Some(now),
                Step::Nudge | Step::Wait => {}
            }
        }
        for (facts, why) in delivery.marks() {
            delivery.note_mark(&facts.uid, why.is_some());
            self.pods
                .values_mut()
                .filter(|pod| pod.facts.uid == facts.uid)
                .for_each(|pod| pod.facts.is_marked = why.is_some());
        }
        delivery.update(false, 100 * SECOND, now);
    }

    fn is_end_confirmed(&self) -> bool {
        self.proxy.delivery.objections(&session()) == Some(Vec::new())
    }

    /// Whether all that is claimed is true.
    fn is_honest(&self) -> bool {
        let now = self.proxy.now;
        let any_serves = |has_it: fn(Files) -> bool| self.pods.values().any(|pod| pod.serves(has_it(pod.files), now));
        let is_edit_ready =
            matches!(self.proxy.delivery.state(&route("guarded")), RouteState::Loaded(_) | RouteState::Unconfirmed);
        !((self.is_end_confirmed() && any_serves(|files| !files.is_ended))
            || (is_edit_ready && any_serves(|files| !files.is_edited)))
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn nothing_is_confirmed_while_a_pod_serves_it_and_all_is_once_the_pods_are_back(
        events in prop::collection::vec(event(), 0..40),
        heeds_nudges in any::<bool>(),
    ) {
        let mut cluster = Cluster { proxy: Proxy::new(&[]), files: Files::default(), pods: BTreeMap::new(), heeds_nudges };
        for event in events {
            cluster.apply(event);
            for _ in 0..if let Event::Wait(seconds) = event { seconds } else { 1 } {
                cluster.tick();
                prop_assert!(cluster.is_honest(), "after {event:?}");
            }
        }
        cluster.heeds_nudges = true;
        cluster.apply(Event::End);
        (0..PODS).flat_map(|pod| [Event::BringBack(pod), Event::Sync(pod)]).for_each(|event| cluster.apply(event));
        (0..62).for_each(|_| cluster.tick());
        prop_assert!(cluster.is_honest() && cluster.is_end_confirmed());
    }
}
