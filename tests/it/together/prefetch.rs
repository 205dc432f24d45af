//! A limiter, a session and a cached page behind a `PrefetchLayer`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use axum::extract::{Path, Request};
use axum::http::request::Parts;
use axum::middleware::{Next, from_extractor, from_fn};
use axum::routing::get;
use axum::{Extension, Router};
use redis_layers::http_cache::ResponseCache;
use redis_layers::session::CurrentUser;
use redis_layers::{CacheLayer, LockLayer, PrefetchLayer, RateLimitLayer, SessionLayer};
use redis_layers::{Key, Quota, Session};
use tokio::sync::Barrier;

use super::stack::{Outcome, outcome};
use crate::support::grpc::{self, GREET, Text};
use crate::support::{
    Admin, Backend, Call, FaultProxy, Link, PATIENCE, Site, eventually, join_all, soon, spawn,
};

const QUOTA: u64 = 100;

struct Shop {
    site: Site,
    pages: ResponseCache,
    /// A request with `x-pause` meets the test here twice, between the limiter and the session.
    pause: Arc<Barrier>,
}

impl Shop {
    /// Its pages are for all who are signed in, at `/pages/N` and in a nested router.
    async fn open(backend: &Backend) -> Self {
        let redis = backend.connect().await;
        let limit = RateLimitLayer::new(&redis, "api", Quota::per_day(QUOTA), Key::header("x-key"))
            .refusal_ttl(Duration::ZERO);
        let sessions = SessionLayer::new(&redis);
        let cache = CacheLayer::new(&redis, "pages", Duration::from_secs(3600))
            .key_by_user(Key::global())
            .ignore_outer_session_use(true)
            .ignore_headers(["x-key", "x-pause"]);
        let prefetch = PrefetchLayer::new().session(&sessions).cache(&cache);

        let (runs, pause) = (Arc::new(AtomicU32::new(0)), Arc::new(Barrier::new(2)));
        let page = async move |Path(page): Path<u32>| {
            format!("page {page}, run {}", runs.fetch_add(1, SeqCst) + 1)
        };
        let members = (from_extractor::<CurrentUser>(), cache.clone());
        let pages = Router::new().route("/pages/{page}", get(page).route_layer(members));
        let sign_in =
            async |Path(user): Path<String>, session: Session| session.sign_in(user).await;
        let user = async |session: Session| session.user().await.map(Option::unwrap_or_default);
        let barrier = Arc::clone(&pause);
        let pausing = from_fn(move |request: Request, next: Next| {
            let barrier = Arc::clone(&barrier);
            async move {
                if request.headers().contains_key("x-pause") {
                    barrier.wait().await;
                    barrier.wait().await;
                }
                next.run(request).await
            }
        });
        let app = (pages.clone().nest("/v1/shop", pages))
            .route("/in/{user}", get(sign_in))
            .route(
                "/out",
                get(async |session: Session| session.destroy().await),
            )
            .route("/me", get(user))
            .route("/ping", get(async || "pong"))
            .layer((prefetch, limit, pausing, sessions));
        Self {
            site: Site::axum(app).await,
            pages: cache.handle(),
            pause,
        }
    }

    async fn visitor(&self, user: &'static str) -> Visitor<'_> {
        let signing_in = self.site.get(&format!("/in/{user}")).header("x-key", user);
        Visitor {
            cookie: signing_in.send().await.cookie().unwrap(),
            shop: self,
            user,
        }
    }
}

struct Visitor<'a> {
    shop: &'a Shop,
    user: &'static str,
    cookie: String,
}

impl Visitor<'_> {
    fn get(&self, target: &str) -> Call {
        let call = self.shop.site.get(target).header("x-key", self.user);
        call.header("cookie", &self.cookie)
    }

    /// So often that the layer knows the route.
    async fn frequent(&self, target: &str) {
        for _ in 0..40 {
            assert_eq!(self.get(target).send().await.status, 200);
        }
    }
}

/// How many of the commands that Redis has run since `MONITOR` began name each layer's keys.
struct Commands(redis::Connection, Backend);

impl Commands {
    fn watch(backend: &Backend) -> Self {
        let client = redis::Client::open(backend.server().url()).unwrap();
        let mut monitor = client.get_connection().unwrap();
        redis::cmd("MONITOR").exec(&mut monitor).unwrap();
        Self(monitor, backend.clone())
    }

    /// The limiter's, the sessions' and the cache's, since the last call.
    fn take(&mut self) -> [usize; 3] {
        self.1.server().run(("ECHO", "the end"));
        let next = || redis::from_redis_value::<String>(self.0.recv_response().unwrap()).unwrap();
        let lines = std::iter::repeat_with(next).take_while(|line| !line.contains("the end"));
        let lines = Vec::from_iter(lines.filter(|line| !line.contains(" lua] ")));
        [":rate1:", ":session1:", ":http1:"]
            .map(|kind| lines.iter().filter(|line| line.contains(kind)).count())
    }
}

#[tokio::test]
async fn all_three_ask_redis_before_the_first_has_its_answer() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let shop = Shop::open(proxy.backend()).await;
    for (user, target) in [("ann", "/pages/1"), ("bob", "/v1/shop/pages/1?lang=en")] {
        let visitor = shop.visitor(user).await;
        visitor.frequent(target).await;
        let (mut commands, mut seen) = (Commands::watch(&backend), [0; 3]);
        proxy.set(Link::HoldingReplies);
        let reply = spawn(visitor.get(target).send());
        eventually("each layer has asked", async || {
            let more = commands.take();
            seen = std::array::from_fn(|layer| seen[layer] + more[layer]);
            seen.iter().all(|&count| count > 0)
        })
        .await;
        proxy.set(Link::Healthy);
        let reply = reply.await.unwrap();
        assert_eq!(reply.header("cache-status").unwrap(), "pages; hit");
        assert_eq!(commands.take()[2], 0, "the page was read twice");
    }
}

#[tokio::test]
async fn each_request_gets_its_own_session_and_page_as_they_are_now() {
    let shop = Shop::open(&Backend::shared()).await;
    let visitors = [shop.visitor("ann").await, shop.visitor("bob").await];
    let [ann, bob] = &visitors;
    ann.frequent("/pages/1").await;
    bob.frequent("/me").await;
    let asking = (0..16).map(|turn| async move {
        let visitor = [ann, bob][turn % 2];
        assert_eq!(visitor.get("/me").send().await.text(), visitor.user);
        let page = visitor.get(&format!("/pages/{}", turn % 4)).send().await;
        assert!(page.text().starts_with(&format!("page {}, ", turn % 4)));
    });
    join_all(asking).await;

    assert_eq!(ann.get("/pages/1").send().await.text(), "page 1, run 1");
    shop.pages.invalidate_url("/pages/1").await.unwrap();
    assert_ne!(ann.get("/pages/1").send().await.text(), "page 1, run 1");
    assert_eq!(ann.get("/out").send().await.status, 200);
    assert_eq!(ann.get("/pages/1").send().await.status, 401);
}

#[tokio::test]
async fn a_request_that_waits_for_something_else_reads_again() {
    let shop = Shop::open(&Backend::shared()).await;
    let (ann, bob) = (shop.visitor("ann").await, shop.visitor("bob").await);
    ann.frequent("/pages/1").await;
    let paused =
        |visitor: &Visitor<'_>| spawn(visitor.get("/pages/1").header("x-pause", "1").send());

    let reply = paused(&ann);
    soon("the pause", shop.pause.wait()).await;
    assert_eq!(ann.get("/out").send().await.status, 200);
    shop.pause.wait().await;
    assert_eq!(reply.await.unwrap().status, 401);

    let reply = paused(&bob);
    soon("the pause", shop.pause.wait()).await;
    shop.pages.invalidate_url("/pages/1").await.unwrap();
    shop.pause.wait().await;
    assert_eq!(reply.await.unwrap().text(), "page 1, run 2");
}

#[tokio::test]
async fn a_refused_flood_costs_one_read_and_no_write() {
    let backend = Backend::private();
    let shop = Shop::open(&backend).await;
    let ann = shop.visitor("ann").await;
    let writes = || backend.server().info::<u64>("rdb_changes_since_last_save");
    for _ in 1..QUOTA {
        assert_eq!(ann.get("/pages/1").send().await.status, 200);
    }
    let before = writes();
    assert_eq!(ann.get("/pages/1").send().await.status, 429);
    // Its reads were sent before this one.
    assert_eq!(ann.get("/ping").send().await.status, 429);

    let mut commands = Commands::watch(&backend);
    for _ in 0..30 {
        assert_eq!(ann.get("/pages/1").send().await.status, 429);
    }
    assert_eq!(commands.take(), [30, 0, 0]);
    assert_eq!(writes(), before);
}

#[tokio::test]
async fn a_route_reads_only_what_it_uses() {
    let backend = Backend::private();
    let shop = Shop::open(&backend).await;
    let (ann, bob) = (shop.visitor("ann").await, shop.visitor("bob").await);
    ann.frequent("/pages/1").await;
    let mut commands = Commands::watch(&backend);
    bob.frequent("/ping").await;
    assert_eq!(commands.take()[1..], [0, 0]);
    bob.frequent("/me").await;
    assert_eq!(commands.take()[2], 0);
}

#[tokio::test]
async fn in_an_outage_each_layer_fails_as_it_would_alone() {
    let proxy = FaultProxy::to(&Backend::private()).await;
    let shop = Shop::open(proxy.backend()).await;
    let ann = shop.visitor("ann").await;
    ann.frequent("/pages/1").await;
    proxy.set(Link::Cut);
    assert_eq!(ann.get("/pages/1").send().await.status, 503);
    assert_eq!(ann.get("/ping").send().await.status, 200);
    proxy.set(Link::Healthy);
    eventually("the page is served again", async || {
        ann.get("/pages/1").send().await.text() == "page 1, run 1"
    })
    .await;
}

#[tokio::test]
async fn a_grpc_call_under_a_lock_sees_what_the_last_holder_saved() {
    let redis = Backend::shared().patient().connect().await;
    let count = grpc::greeter(|call| async move {
        let session: &Session = call.extensions().get().unwrap();
        let visits = session.get::<u32>("visits").await?.unwrap_or(0) + 1;
        session.insert("visits", visits).await?;
        Ok(Text::new(visits.to_string()).into())
    });
    let sessions = SessionLayer::new(&redis).header("session");
    let layers = (
        PrefetchLayer::new().session(&sessions),
        RateLimitLayer::new(&redis, "api", Quota::per_day(QUOTA), Key::global()),
        LockLayer::new(&redis, "visits", Key::global())
            .max_wait(PATIENCE)
            .skip_if(|request| request.headers.contains_key("x-alone")),
        sessions,
    );
    let site = Site::axum(Router::new().fallback_service(count).layer(layers)).await;
    let token = site.post(GREET).grpc(b"").send().await.header("session");
    let visit = || (site.post(GREET).grpc(b"")).header("session", token.as_ref().unwrap());

    // Calls that take no lock teach the layer that the method reads its session.
    for visits in 2..=40 {
        let alone = outcome(visit().header("x-alone", "1")).await;
        assert_eq!(alone, Outcome::Text(visits.to_string()));
    }
    join_all([(); 20].map(|()| outcome(visit()))).await;
    assert_eq!(outcome(visit()).await, Outcome::Text("61".into()));
}

#[tokio::test]
async fn the_closures_of_inner_layers_see_only_requests_that_have_reached_them() {
    #[derive(Clone)]
    struct Tenant(&'static str);

    fn tenant(request: &Parts) -> &'static str {
        request.extensions.get::<Tenant>().unwrap().0
    }

    let redis = Backend::shared().connect().await;
    let sessions = SessionLayer::new(&redis).skip_if(|request| tenant(request).is_empty());
    let cache = |name| CacheLayer::new(&redis, name, Duration::from_secs(3600));
    let skipping = cache("a").skip_if(|request| tenant(request).is_empty());
    let keyed = cache("b").key(Key::from_fn(|request| Some(tenant(request))));
    let prefetch = (PrefetchLayer::new().session(&sessions).cache(&skipping)).cache(&keyed);
    let visit = async |session: Session| session.insert("seen", true).await;
    let app = Router::new()
        .route("/a", get(async || "a").route_layer(skipping))
        .route("/b", get(async || "b").route_layer(keyed))
        .route("/visit", get(visit))
        .layer((prefetch, Extension(Tenant("acme")), sessions));
    let site = Site::axum(app).await;
    let cookie = site.get("/visit").send().await.cookie().unwrap();
    for target in ["/a", "/b", "/visit"].repeat(20) {
        let reply = site.get(target).header("cookie", &cookie).send().await;
        assert_eq!(reply.status, 200, "{target}");
    }
}
