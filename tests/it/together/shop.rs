//! Two copies of the shop on one Redis.

use http_body_util::BodyExt;
use serde_json::json;
use tempfile::TempDir;

use super::example::{Running, command};
use crate::support::{Admin, Backend, Reply, Site, TestCluster, eventually, join_all, soon};

struct Shops {
    copies: [Running; 2],
    _directory: TempDir,
}

impl Shops {
    async fn open(backend: &Backend) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let open = async || {
            let mut shop = command("shop", backend);
            shop.env("SHOP_DB", directory.path().join("shop.db"));
            Running::start(shop.env("TRUSTED_PROXIES", "10.0.0.0/8, 127.0.0.1")).await
        };
        Self {
            copies: tokio::join!(open(), open()).into(),
            _directory: directory,
        }
    }

    fn copy(&self, number: usize) -> &Site {
        &self.copies[number % 2].site
    }
}

fn count(replies: &[Reply], status: u16) -> usize {
    let having = replies.iter().filter(|reply| reply.status == status);
    having.count()
}

async fn share_the_quota(shops: &Shops) {
    let ping = |number: usize, client: &str| {
        let call = shops.copy(number).get("/api/ping");
        call.header("x-forwarded-for", client).send()
    };
    let replies = join_all((0..50).map(|number| ping(number, "203.0.113.7"))).await;
    assert_eq!((count(&replies, 200), count(&replies, 429)), (20, 30));
    assert_eq!(ping(0, "203.0.113.8").await.json()["remaining"], 19);
}

async fn share_the_caches(shops: &Shops) {
    let page = |number: usize| {
        let site = shops.copy(number);
        let call = site.get("/products/7").header("cookie", "a=b");
        call.header("host", site.address().to_string()).send()
    };
    let pages = join_all((0..20).map(page)).await;
    assert_eq!(pages[0].json()["price"], 70);
    assert!(pages.iter().all(|page| page.body == pages[0].body));
    let price = async |number: usize| shops.copy(number).get("/prices/7").send().await.json();
    assert_eq!(price(0).await["asked_database"], true);
    assert_eq!(price(1).await["asked_database"], false);

    let update = shops.copy(0).request("PUT", "/products/07");
    assert_eq!(update.json(json!({ "price": 12 })).send().await.status, 200);
    assert_eq!(page(1).await.json()["price"], 12);
    assert_eq!(price(1).await["price"], 12);
    assert_eq!(shops.copy(0).get("/products/101").send().await.status, 404);
}

async fn share_logins(shops: &Shops) {
    let login = shops.copy(0).post("/login").json(json!({ "user": "a" }));
    let cookie = login.send().await.cookie().unwrap();
    let call = |number: usize, method: &str, path: &str| {
        let call = shops.copy(number).request(method, path);
        call.header("cookie", &cookie).send()
    };
    assert_eq!(call(1, "GET", "/me").await.json(), json!({ "user": "a" }));
    join_all((0..50).map(|item| call(item, "PUT", &format!("/cart/{item}")))).await;
    let cart = call(0, "GET", "/cart").await.json();
    assert_eq!(cart.as_array().unwrap().len(), 50);
    assert_eq!(call(1, "POST", "/logout").await.status, 200);
    assert_eq!(call(0, "GET", "/me").await.status, 401);
}

async fn share_the_sale(shops: &Shops) {
    let mut visitors = Vec::new();
    for number in 0..5 {
        visitors.push(shops.copy(number).get("/sale").send().await);
    }
    assert_eq!((count(&visitors, 200), count(&visitors, 429)), (3, 2));
    assert_eq!(visitors[4].json()["position"], 2);
    let call = |visitor: usize, method: &str, path: &str| {
        let call = shops.copy(visitor + 1).request(method, path);
        call.header("cookie", visitors[visitor].cookie().unwrap())
            .send()
    };
    assert_eq!(call(0, "POST", "/sale/leave").await.status, 200);
    assert_eq!(call(4, "GET", "/sale").await.json()["position"], 1);
    assert_eq!(call(3, "GET", "/sale").await.status, 200);

    let holds = join_all((0..10).map(|at| shops.copy(at).post("/seats/7/hold").send())).await;
    assert_eq!((count(&holds, 200), count(&holds, 409)), (1, 9));
    let hold = holds.iter().find(|it| it.status == 200).unwrap().json();
    for (hold, status) in [
        (&hold["hold"], 200),
        (&hold["hold"], 404),
        (&json!("x"), 404),
    ] {
        let path = format!("/holds/{}", hold.as_str().unwrap());
        assert_eq!(
            shops.copy(1).request("DELETE", &path).send().await.status,
            status
        );
    }

    let code = shops.copy(0).post("/codes").send().await.json();
    let path = format!("/codes/{}/redeem", code["code"].as_str().unwrap());
    let replies = join_all((0..10).map(|at| shops.copy(at).post(&path).send())).await;
    assert_eq!((count(&replies, 200), count(&replies, 404)), (1, 9));
}

async fn share_who_is_online(shops: &Shops) {
    let mut tabs = Vec::new();
    for (number, user) in ["zoe", "amy", "zoe"].into_iter().enumerate() {
        let login = shops.copy(0).post("/login").json(json!({ "user": user }));
        let cookie = login.send().await.cookie().unwrap();
        tabs.push(
            shops
                .copy(number)
                .get("/me/events")
                .header("cookie", cookie)
                .stream()
                .await,
        );
    }
    let online = async || shops.copy(1).get("/online").send().await.json();
    assert_eq!(online().await, json!(["amy", "zoe"]));
    tabs.truncate(1);
    eventually("one has gone", async || online().await == json!(["zoe"])).await;
}

async fn share_orders(shops: &Shops) {
    let order = |number: usize, key: &str, product: u32| {
        let call = shops.copy(number).post("/orders");
        let call = call.header("idempotency-key", key);
        call.json(json!({ "product": product })).send()
    };
    let first = order(0, "k", 1).await.json();
    assert_eq!(first, json!({ "order_id": 101 }));
    assert_eq!(order(1, "\"k\"", 1).await.json(), first);
    assert_eq!(order(1, "k", 2).await.status, 422);
    assert_eq!(order(1, "other", 1).await.json()["order_id"], 102);
    assert_eq!(shops.copy(0).post("/orders").send().await.status, 400);
    eventually("the receipt is sent", async || {
        shops.copy(1).get("/orders/101").send().await.json()["has_receipt"] == true
    })
    .await;

    for unknown in ["/orders/103/pay", "/orders/tea/pay"] {
        assert_eq!(shops.copy(0).post(unknown).send().await.status, 404);
    }
    let pay = |number: usize| shops.copy(number).post("/orders/1/pay").send();
    let replies = join_all((0..10).map(pay)).await;
    assert_eq!((count(&replies, 200), count(&replies, 409)), (1, 9));
    let fence = |reply: &Reply| reply.json()["fence"].as_u64();
    assert!(fence(&pay(1).await) > replies.iter().map(fence).max().unwrap());
}

async fn share_scores_and_news(shops: &Shops) {
    for (number, player) in ["b", "a", "c", "c"].into_iter().enumerate() {
        let call = shops.copy(number).post(&format!("/scores/{player}"));
        assert_eq!(call.json(json!({ "points": 5 })).send().await.status, 200);
    }
    let expected = json!([
        { "rank": 1, "player": "c", "score": 10 },
        { "rank": 2, "player": "b", "score": 5 },
        { "rank": 3, "player": "a", "score": 5 },
    ]);
    assert_eq!(shops.copy(0).get("/scores").send().await.json(), expected);

    let mut events = shops.copy(0).get("/news").stream().await.into_body();
    let start = soon("the start", events.frame()).await.unwrap().unwrap();
    let start = String::from_utf8(start.into_data().unwrap().into()).unwrap();
    let start = start.strip_prefix("id: ").unwrap().trim_end();
    shops.copy(1).post("/news").body("a\r\nid: b").send().await;
    let event = soon("the news", events.frame()).await.unwrap().unwrap();
    let event = String::from_utf8(event.into_data().unwrap().into()).unwrap();
    let (id, data) = event
        .strip_prefix("id: ")
        .unwrap()
        .split_once('\n')
        .unwrap();
    assert_eq!(data, "data: a\ndata: id: b\n\n");

    shops.copy(0).post("/news").body("missed").send().await;
    let resume = |id: &str| {
        shops
            .copy(1)
            .get("/news")
            .header("last-event-id", id)
            .stream()
    };
    let mut events = resume(id).await.into_body();
    let _start = soon("the start", events.frame()).await;
    let event = soon("the missed news", events.frame())
        .await
        .unwrap()
        .unwrap();
    assert!(event.into_data().unwrap().ends_with(b"\ndata: missed\n\n"));
    // A client whose connection broke before any news has an ID too.
    let mut events = resume(start).await.into_body();
    let _start = soon("the start", events.frame()).await;
    let first = soon("the first news", events.frame())
        .await
        .unwrap()
        .unwrap();
    assert!(first.into_data().unwrap().ends_with(data.as_bytes()));
    assert_eq!(resume("junk").await.status(), 400);
}

async fn end_a_stream_with_its_session(shops: &Shops) {
    assert_eq!(shops.copy(0).get("/me/events").send().await.status, 401);
    let login = shops.copy(0).post("/login").json(json!({ "user": "b" }));
    let cookie = login.send().await.cookie().unwrap();
    let events = shops.copy(0).get("/me/events").header("cookie", &cookie);
    let mut events = events.stream().await.into_body();
    let greeting = soon("the greeting", events.frame()).await.unwrap().unwrap();
    assert_eq!(greeting.into_data().unwrap(), "data: {\"user\":\"b\"}\n\n");

    let log_out = || shops.copy(1).post("/logout").header("cookie", &cookie);
    let forged = log_out().header("sec-fetch-site", "cross-site");
    assert_eq!(forged.send().await.status, 403);
    assert_eq!(log_out().send().await.status, 200);
    soon("the end of the stream", events.collect())
        .await
        .unwrap();
}

async fn two_copies_act_as_one(backend: Backend) {
    let shops = Shops::open(&backend).await;
    share_the_quota(&shops).await;
    share_the_caches(&shops).await;
    share_logins(&shops).await;
    end_a_stream_with_its_session(&shops).await;
    share_the_sale(&shops).await;
    share_who_is_online(&shops).await;
    share_orders(&shops).await;
    share_scores_and_news(&shops).await;

    let metrics = shops.copy(0).get("/metrics").send().await;
    for subject in [
        "rate_limit",
        "cache",
        "lock",
        "queue",
        "round_trip",
        "breaker",
    ] {
        let name = format!("\nredis_layers_{subject}");
        assert!(metrics.text().contains(&name), "{}", metrics.text());
    }
    assert!(!metrics.text().contains("203.0.113"));
    for master in backend.masters() {
        assert!(master.query::<u64>("DBSIZE") > 0);
    }
}

#[tokio::test]
async fn on_one_server() {
    two_copies_act_as_one(Backend::private()).await;
}

#[tokio::test]
async fn on_a_cluster() {
    two_copies_act_as_one(TestCluster::start().backend()).await;
}

#[tokio::test]
async fn every_route_follows_its_failure_mode_and_recovers() {
    let backend = Backend::private();
    let shops = Shops::open(&backend).await;
    let shop = shops.copy(0);
    let login = shop.post("/login").json(json!({ "user": "a" }));
    let cookie = login.send().await.cookie().unwrap();
    // With the status while Redis is down.
    let routes = [
        ("GET", "/", 200),
        ("GET", "/api/ping", 200),
        ("GET", "/products/1", 200),
        ("GET", "/prices/1", 200),
        ("GET", "/metrics", 200),
        ("PUT", "/products/1", 202),
        ("POST", "/login", 503),
        ("GET", "/cart", 503),
        ("PUT", "/cart/tea", 503),
        ("POST", "/orders", 503),
        ("POST", "/orders/1/pay", 503),
        ("POST", "/scores/a", 503),
        ("GET", "/scores", 503),
        ("POST", "/news", 503),
        ("GET", "/news", 503),
        ("GET", "/sale", 503),
        ("POST", "/codes", 503),
        ("GET", "/online", 503),
        ("GET", "/healthz", 503),
    ];
    let call = |method: &str, path: &str| {
        let call = shop.request(method, path).header("cookie", &cookie);
        let call = call.header("idempotency-key", fastrand::u64(..).to_string());
        let call = call.header("x-forwarded-for", format!("192.0.2.{}", fastrand::u8(..)));
        let body = json!({ "user": "a", "price": 1, "product": 1, "points": 1 });
        call.json(body).stream()
    };

    for is_killed in [false, true] {
        if is_killed {
            backend.server().kill();
        } else {
            backend.server().freeze();
        }
        join_all(routes.map(async |(method, path, status)| {
            let response = call(method, path).await;
            assert_eq!(response.status(), status, "{method} {path}");
            // The waiting room names a new visitor even then, as Redis may have given it a place.
            let sets_cookie = response.headers().contains_key("set-cookie");
            assert_eq!(sets_cookie, path == "/sale", "{method} {path}");
        }))
        .await;

        backend.server().restart().unwrap();
        for (method, path, _) in routes {
            eventually(path, async || call(method, path).await.status() == 200).await;
        }
    }
}

#[tokio::test]
async fn a_price_set_during_an_outage_is_saved_and_its_old_page_purged_afterwards() {
    let backend = Backend::private_with(&["--appendonly", "yes", "--appendfsync", "no"]);
    let shops = Shops::open(&backend).await;
    let page = async || shops.copy(1).get("/products/7").send().await;
    let is_hit = |page: &Reply| page.header("cache-status").unwrap().ends_with("hit");
    eventually("the page is cached", async || is_hit(&page().await)).await;

    backend.server().kill();
    let update = shops.copy(0).request("PUT", "/products/7");
    let saved = update.json(json!({ "price": 12 })).send().await;
    assert_eq!(saved.status, 202);
    assert_eq!(saved.json()["purged"], false);
    backend.server().restart().unwrap();
    eventually("the new page is cached", async || {
        let page = page().await;
        is_hit(&page) && page.json()["price"] == 12
    })
    .await;
}

#[tokio::test]
async fn bad_names_and_numbers_get_a_clear_answer() {
    let backend = Backend::private();
    let shop = Running::start(&mut command("shop", &backend)).await;
    for (method, path, body, cause) in [
        ("POST", "/scores/", json!({ "points": 5 }), "needs a name"),
        (
            "POST",
            "/scores/%20%09",
            json!({ "points": 5 }),
            "needs a name",
        ),
        (
            "POST",
            "/scores/a",
            json!({ "points": "five" }),
            "whole number",
        ),
        (
            "POST",
            "/scores/a",
            json!({ "points": 1.5 }),
            "whole number",
        ),
        (
            "POST",
            "/scores/a",
            json!({ "points": 1e300 }),
            "whole number",
        ),
        (
            "POST",
            "/login",
            json!({ "user": "a".repeat(2000) }),
            "name is too long",
        ),
        (
            "POST",
            "/reports",
            json!({ "customer": "€".repeat(100), "steps": 1 }),
            "name is too long",
        ),
        ("PUT", "/products/7", json!({ "price": -1 }), "whole number"),
        ("GET", "/prices/1.5", json!({}), "whole number"),
    ] {
        let reply = shop.site.request(method, path).json(body).send().await;
        assert!(reply.status.is_client_error(), "{reply:?}");
        assert!(
            reply.json()["detail"].as_str().unwrap().contains(cause),
            "{reply:?}"
        );
    }
    let add = async |path| {
        shop.site
            .post(path)
            .json(json!({ "points": 5 }))
            .send()
            .await
            .json()
    };
    add("/scores/ada").await;
    assert_eq!(
        add("/scores/%20ada").await,
        json!({ "rank": 1, "player": "ada", "score": 10 })
    );
}
