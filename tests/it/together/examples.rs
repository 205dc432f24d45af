//! The smaller examples do what their text says.

use tonic::Code;

use super::example::{Running, command};
use crate::support::grpc::{BOOK, GREET, GreeterClient, Text};
use crate::support::{Backend, eventually, join_all, soon};

async fn output_of(name: &str) -> String {
    let backend = Backend::private();
    let output = soon(name, command(name, &backend).output()).await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn grpc() {
    let output = output_of("grpc").await;
    let lines: Vec<&str> = output.lines().collect();
    assert_eq!(lines[1], lines[2], "{output}");
    for text in ["Hello Bo", "Aborted", "booking 2", "ResourceExhausted"] {
        assert!(output.contains(text), "{output}");
    }
}

#[tokio::test]
async fn hyper() {
    let backend = Backend::private();
    let example = Running::start(&mut command("hyper", &backend)).await;
    let site = &example.site;
    let number = site.get("/number").send().await;
    assert_eq!(site.get("/number").send().await.body, number.body);
    let cookie = site.get("/visits").send().await.cookie().unwrap();
    let again = site.get("/visits").header("cookie", cookie).send().await;
    assert_eq!(again.text(), "visit 2\n");
    let work = join_all([site.post("/work").send(), site.post("/work").send()]).await;
    assert_eq!(work.iter().filter(|reply| reply.status == 409).count(), 1);
}

#[tokio::test]
async fn config_reaches_every_replica_unless_it_has_a_typo() {
    let backend = Backend::private();
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |text: &str| std::fs::write(file.path(), text).unwrap();
    write(include_str!("../../../examples/config/routes.toml"));
    let start = async || Running::start(command("config", &backend).arg(file.path())).await;
    let (first, second) = (start().await, start().await);
    let client = GreeterClient::connect(second.site.address()).await.unwrap();
    let roomless = client.call(BOOK, Text::new("a")).await.unwrap_err();
    assert_eq!(roomless.code(), Code::InvalidArgument);
    client.call(GREET, Text::new("a")).await.unwrap();
    let product = second.site.get("/products/1").send().await;
    assert!(product.headers.contains_key("cache-status"));

    for (text, named) in [
        ("['/products/{id}']\ncache_second = 1", "cache_second"),
        ("['/products/{id}']\nquotas = ['1/fortnight']", "fortnight"),
        ("['/product/{id}']", "/product/{id}"),
        ("", "no route"),
        ("\u{feff}# Settings\n \n", "no route"),
    ] {
        write(text);
        let refusal = first.site.post("/reload").send().await;
        assert_eq!(refusal.status, 422);
        assert!(refusal.text().contains(named), "{}", refusal.text());
    }

    let product = first.site.get("/products/1").send().await;
    assert!(product.headers.contains_key("cache-status"));

    write("['/demo.Greeter/Greet']\nquotas = ['1/day']");
    assert_eq!(first.site.post("/reload").send().await.status, 200);
    eventually("the other replica limits", async || {
        let answer = client.call(GREET, Text::new("a")).await;
        answer.is_err_and(|status| status.code() == Code::ResourceExhausted)
    })
    .await;
    client.call(BOOK, Text::new("a")).await.unwrap();
    let product = second.site.get("/products/1").send().await;
    assert!(!product.headers.contains_key("cache-status"));
}
