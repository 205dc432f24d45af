//! What a repeat must have in common with the first request.

use super::rig::Orders;
use crate::support::{Call, Site};

/// The number of the run that answered, or the status of the refusal.
async fn outcome(call: Call) -> String {
    let reply = call.header("idempotency-key", "k").send().await;
    match reply.status.is_success() {
        true => reply.text().trim_end().to_owned(),
        false => reply.status.as_str().to_owned(),
    }
}

fn form(site: &Site, content_type: &str, boundary: &str, file: &str) -> Call {
    let body = format!(
        "--{boundary}\r\nContent-Disposition: form-data; name=\"note\"\r\n\r\nhello\r\n\
         --{boundary}\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n{file}\r\n\
         --{boundary}--\r\n"
    );
    let content_type = content_type.replace('#', boundary);
    site.post("/")
        .header("content-type", content_type)
        .body(body)
}

#[tokio::test]
async fn a_form_with_a_new_boundary_is_the_same_form() {
    const USUAL: &str = "multipart/form-data; boundary=#";
    // A large response is fetched, and its payload compared, outside the script.
    for padding in [0, 40_000] {
        let orders = Orders::answering(move |run, _| run.to_string() + &" ".repeat(padding));
        let (_backend, a, b) = orders.replicas(|layer| layer).await;
        assert_eq!(outcome(form(&a, USUAL, "first", "x")).await, "1");
        for (content_type, boundary, file, expected) in [
            (USUAL, "first", "x", "1"),
            (USUAL, "----WebKitFormBoundary7MA4YWxk", "x", "1"),
            (
                "Multipart/Form-Data;charset=utf-8; BOUNDARY=\"#\"",
                "A b:c",
                "x",
                "1",
            ),
            (USUAL, "second", "y", "422"),
            (USUAL, "second", "x ", "422"),
            (USUAL, "second", "x\r\n--first", "422"),
            ("text/plain; boundary=#", "second", "x", "422"),
        ] {
            let repeat = form(&b, content_type, boundary, file);
            assert_eq!(outcome(repeat).await, expected, "{content_type} {file:?}");
        }
    }
}

#[tokio::test]
async fn another_tenants_host_gets_neither_the_response_nor_a_run() {
    let (_backend, a, b) = Orders::new().replicas(|layer| layer).await;
    let at = |site: &Site, host| site.post("/").header("host", host);
    assert_eq!(outcome(at(&a, "acme.test")).await, "1");
    assert_eq!(outcome(at(&b, "globex.test")).await, "422");
    assert_eq!(outcome(at(&b, "globex.test").http2()).await, "422");
    assert_eq!(outcome(at(&b, "10.0.0.1")).await, "422");
    let claiming = at(&b, "globex.test").header("x-forwarded-host", "acme.test");
    assert_eq!(outcome(claiming).await, "422");
    assert_eq!(outcome(at(&b, "ACME.test.:8080").http2()).await, "1");
}

#[tokio::test]
async fn behind_a_proxy_the_reported_host_counts_and_an_instances_address_does_not() {
    let (_backend, a, b) = Orders::new().replicas(|layer| layer).await;
    let via = |site: &Site, instance, name, value| {
        outcome(site.post("/").header("host", instance).header(name, value))
    };
    assert_eq!(
        via(&a, "10.0.0.1:81", "x-forwarded-host", "acme.test").await,
        "1"
    );
    assert_eq!(
        via(&b, "[::1]:82", "forwarded", "host=acme.test").await,
        "1"
    );
    assert_eq!(
        via(&a, "10.0.0.1:81", "x-forwarded-host", "globex.test").await,
        "422"
    );
}

#[tokio::test]
async fn the_host_can_be_ignored_also_while_that_is_rolled_out() {
    let orders = Orders::new();
    let (backend, strict, _) = orders.replicas(|layer| layer).await;
    let lenient = orders.serve(&backend, |it| it.ignore_host(true)).await;
    for (path, first, second, run) in [
        ("/a", &strict, &lenient, "1"),
        ("/b", &lenient, &strict, "2"),
    ] {
        assert_eq!(outcome(first.post(path).header("host", "app-1")).await, run);
        assert_eq!(
            outcome(second.post(path).header("host", "app-2")).await,
            run
        );
    }
}
