use axum::Router;
use axum::extract::Path;
use axum::http::Response;
use axum::routing::post;

use crate::support::{Server, send, text};

/// A small session, and one near the size limit.
const FIELD_COUNTS: [usize; 2] = [1, 2000];

macro_rules! site {
    ($redis:ident) => {{
        use layers::Result;
        use layers::session::{Session, SessionLayer};

        let log_in = async |session: Session, Path(fields): Path<usize>| -> Result<()> {
            session.sign_in("ada").await?;
            for field in 0..fields {
                session.insert(&field.to_string(), text(20)).await?;
            }
            Ok(())
        };
        let describe = async |session: Session| -> Result<String> {
            let mut fields = 0;
            while session.get(&fields.to_string()).await? == Some(text(20)) {
                fields += 1;
            }
            let user = session.user().await?.unwrap_or("nobody".to_owned());
            Ok(format!("{user} {fields}"))
        };
        let add = async |session: Session, Path(field): Path<String>| {
            session.insert(&field, text(20)).await
        };
        let log_out = async |session: Session| session.destroy().await;
        let layer = SessionLayer::new(&$redis);
        let app = Router::new()
            .route("/login/{fields}", post(log_in))
            .route("/add/{field}", post(add))
            .route("/me", post(describe))
            .route("/logout", post(log_out));
        (app.layer(layer.clone()), layer.sessions())
    }};
}

async fn visit(app: &Router, path: &str, cookie: &str) -> Response<String> {
    let response = send(app, &format!("POST {path}"), &[("cookie", cookie)]).await;
    assert_eq!(response.status(), 200, "{path}: {}", response.body());
    response
}

async fn log_in(app: &Router, fields: usize, cookie: &str) -> String {
    let response = visit(app, &format!("/login/{fields}"), cookie).await;
    let line = response.headers()["set-cookie"].to_str().unwrap();
    line.split(';').next().unwrap().to_owned()
}

async fn me(app: &Router, cookie: &str) -> String {
    visit(app, "/me", cookie).await.into_body()
}

#[tokio::test]
async fn the_other_opens_changes_rotates_and_ends_a_session() {
    let server = Server::start().await;
    let ((first, _), (second, _)) = each_version!(server, |redis| site!(redis));
    for fields in FIELD_COUNTS {
        let cookie = log_in(&first, fields, "").await;
        assert_eq!(me(&second, &cookie).await, format!("ada {fields}"));
        visit(&second, &format!("/add/{fields}"), &cookie).await;
        assert_eq!(me(&first, &cookie).await, format!("ada {}", fields + 1));

        let rotated = log_in(&second, 0, &cookie).await;
        assert_eq!(me(&first, &cookie).await, "nobody 0");
        assert_eq!(me(&first, &rotated).await, format!("ada {}", fields + 1));

        visit(&second, "/logout", &rotated).await;
        assert_eq!(me(&first, &rotated).await, "nobody 0");
    }
}

#[tokio::test]
async fn a_revocation_ends_the_sessions_of_both() {
    let server = Server::start().await;
    let ((first, _), (second, sessions)) = each_version!(server, |redis| site!(redis));
    let mut cookies = Vec::new();
    for fields in FIELD_COUNTS {
        for app in [&first, &second] {
            let cookie = log_in(app, fields, "").await;
            assert_eq!(me(&first, &cookie).await, format!("ada {fields}"));
            cookies.push(cookie);
        }
    }
    assert_eq!(sessions.list("ada").await.unwrap().len(), 4);
    assert_eq!(sessions.revoke_all("ada").await.unwrap(), 4);
    for cookie in cookies {
        assert_eq!(me(&first, &cookie).await, "nobody 0");
        assert_eq!(me(&second, &cookie).await, "nobody 0");
    }
}

#[tokio::test]
async fn a_second_click_that_reaches_the_other_signs_in() {
    let server = Server::start().await;
    let ((first, _), (second, _)) = each_version!(server, |redis| site!(redis));
    let guest = visit(&first, "/add/0", "").await;
    let guest = guest.headers()["set-cookie"].to_str().unwrap();
    let once = log_in(&first, 0, guest).await;
    let twice = log_in(&second, 0, guest).await;
    // Only the working tree keeps the guest's field for a second click.
    let fields = usize::from(module_path!().contains("release_first"));
    for app in [&first, &second] {
        assert_eq!(me(app, &once).await, "ada 1");
        assert_eq!(me(app, &twice).await, format!("ada {fields}"));
    }
}
