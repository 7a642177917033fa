use serde_json::json;

use super::*;

struct Coloured(String);

impl Record for Coloured {
    fn indexes(&self) -> Vec<Index> {
        vec![Index::of(&self.0)]
    }

    fn unreadable_part(&self) -> Option<&'static str> {
        self.0.is_empty().then_some("colour")
    }
}

fn cache() -> Arc<Cache<Coloured>> {
    cache_of(Selection::default())
}

fn cache_of(selection: Selection) -> Arc<Cache<Coloured>> {
    let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
    Cache::new(resource, selection, |object| object.fields.get("colour").map(Coloured))
}

fn list(cache: &Cache<Coloured>, objects: &[(&str, u64, &str)]) {
    let mut list = List::new();
    for (name, version, colour) in objects {
        let metadata = json!({"namespace": "dev", "name": name, "resourceVersion": version.to_string()});
        let text = json!({"metadata": metadata, "colour": colour}).to_string();
        cache.read_listed(&RawObject::parse(&text), &mut list);
    }
    cache.replace_all(&cache.watches[0], list);
}

#[test]
fn a_list_reports_only_what_changed() {
    let cache = cache();
    list(&cache, &[("same", 1, "red"), ("edited", 2, "red"), ("deleted", 3, "")]);
    assert_eq!(cache.unreadable_objects(), 1);

    let changed = Arc::new(Mutex::new(Vec::new()));
    let log = changed.clone();
    let _subscription = cache.subscribe(move |key, _, _| log.lock().push(key.to_string()));
    list(&cache, &[("same", 1, "red"), ("edited", 4, "blue")]);
    assert_eq!([cache.count(Index::of("red")), cache.count(Index::of("blue")), cache.unreadable_objects()], [1, 1, 0]);
    assert_eq!(*changed.lock(), ["dev/deleted", "dev/edited"]);
}

#[tokio::test(start_paused = true)]
async fn a_cache_lags_until_the_watch_or_a_new_list_brings_our_write() {
    let cache = cache();
    let key = Key::new("", "a");
    let watched = |version| cache.watches[0].advance(version);
    watched(1);
    assert!(cache.caught_up(&key, 1).await && !cache.is_lagging());
    assert!(!cache.caught_up(&key, 3).await);
    watched(2);
    assert!(cache.is_lagging());
    watched(3);
    assert!(!cache.is_lagging());

    assert!(!cache.caught_up(&key, 4).await && cache.is_lagging());
    list(&cache, &[]);
    assert!(!cache.is_lagging());
}

#[test]
fn a_namespace_past_its_limit_is_not_trusted_until_a_list_of_it_fits() {
    let each = store::bytes(&Key::new("dev", "a"), &Coloured("red".into()));
    let usage = Usage::new(move || each);
    let cache = cache_of(Selection { usage: Some(usage.clone()), ..Selection::default() });
    cache.watches[0].succeed();
    let objects = ["a", "b", "c", "d", "e"].map(|name| (name, 1, "red"));
    list(&cache, &objects);
    assert_eq!((usage.of("dev"), cache.all().len()), (3 * each, 3));
    assert!(cache.state("dev") == State::Failed(PAST_LIMIT.into()) && cache.state("other") == State::Loaded);

    list(&cache, &objects[..2]);
    assert!(usage.of("dev") == 2 * each && cache.state("dev") == State::Loaded);
    list(&cache, &[]);
    assert_eq!(usage.of("dev"), 0);
}
