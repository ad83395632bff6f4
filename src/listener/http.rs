//! The HTTP listener: who is let in, and the webhooks.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use base64::Engine;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Ear, pages};
use crate::config::Http;
use crate::engine::Heard;
use crate::remote::github::{Trust, data, events};

const MAX_BODY_BYTES: usize = 1 << 20;
const MINUTE: Duration = Duration::from_secs(60);

struct Door {
    ear: Arc<Ear>,
    token: String,
    github_secret: Option<String>,
    per_minute: u32,
    /// When the current minute began, and how many webhooks it has let in.
    window: Mutex<(Instant, u32)>,
}

pub async fn serve(ear: Arc<Ear>, http: &Http) -> Result<()> {
    let (token, github_secret) =
        (ear.site.secret(&http.token_env)?, ear.site.secret(&http.github_secret_env).ok());
    let door = Arc::new(Door {
        ear: ear.clone(),
        token,
        github_secret,
        per_minute: http.per_minute,
        window: Mutex::new((Instant::now(), 0)),
    });
    let hooks = Router::new().route("/hooks/{name}", post(generic)).with_state(door.clone());
    let guarded = pages::routes(ear.clone())
        .merge(hooks)
        .layer(middleware::from_fn_with_state(door.clone(), guard));
    let routes = guarded
        .merge(Router::new().route("/github", post(github)).with_state(door))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    let socket = if http.bind.is_ipv4() {
        tokio::net::TcpSocket::new_v4()
    } else {
        tokio::net::TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket
        .bind((http.bind, http.port).into())
        .with_context(|| format!("cannot listen on port {}", http.port))?;
    Ok(axum::serve(socket.listen(4096)?, routes)
        .with_graceful_shutdown(async move { ear.closed().await })
        .await?)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// A bearer token, or for a browser, the same as the password of any user.
async fn guard(State(door): State<Arc<Door>>, request: Request, next: Next) -> Response {
    let (scheme, given) =
        header(request.headers(), AUTHORIZATION.as_str()).split_once(' ').unwrap_or_default();
    let login = base64::prelude::BASE64_STANDARD
        .decode(given)
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"));
    let given = login
        .as_deref()
        .and_then(|login| login.splitn(2, |byte| *byte == b':').nth(1))
        .unwrap_or(given.as_bytes());
    // Digests, so that the time that this takes tells nothing of the token.
    if Sha256::digest(given) != Sha256::digest(&door.token) {
        return (
            StatusCode::UNAUTHORIZED,
            [(WWW_AUTHENTICATE, "Basic realm=\"midwatch\"")],
            "Give the token as `Authorization: Bearer …`.\n",
        )
            .into_response();
    }
    next.run(request).await
}

impl Door {
    /// Only for those who are let in, so that a stranger cannot use the allowance up.
    async fn store(&self, firings: Vec<(String, Heard)>) -> Response {
        if let Ok(mut window) = self.window.lock() {
            *window = if window.0.elapsed() > MINUTE {
                (Instant::now(), 1)
            } else {
                (window.0, window.1.saturating_add(1))
            };
            if window.1 > self.per_minute {
                let wait = MINUTE.saturating_sub(window.0.elapsed()).as_secs() + 1;
                return (
                    StatusCode::TOO_MANY_REQUESTS,
                    [(RETRY_AFTER, wait)],
                    "That is over `http.per_minute`.\n",
                )
                    .into_response();
            }
        }
        let mut items = Vec::new();
        for (key, cause) in firings {
            match self.ear.fire(key, cause).await {
                Ok(accepted) => items.extend([accepted.added, accepted.known].concat()),
                Err(error) => {
                    return (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n"))
                        .into_response();
                }
            }
        }
        (StatusCode::ACCEPTED, axum::Json(json!({"items": items}))).into_response()
    }
}

async fn generic(
    State(door): State<Arc<Door>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    if !door.ear.site.config.triggers.get(&name).is_some_and(|trigger| trigger.webhook) {
        return (StatusCode::NOT_FOUND, "No trigger of that name has `webhook: true`.\n")
            .into_response();
    }
    let id = Some(header(&headers, "idempotency-key").to_owned())
        .filter(|id| !id.is_empty())
        .unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let data = data("payload", &format!("bytes={}", body.len()), &String::from_utf8_lossy(&body));
    door.store(vec![(format!("hook:{name}:{id}"), Heard::Trigger { name, data, is_trusted: true })])
        .await
}

async fn github(State(door): State<Arc<Door>>, headers: HeaderMap, body: Bytes) -> Response {
    let is_signed = || {
        let mut mac =
            Hmac::<Sha256>::new_from_slice(door.github_secret.as_ref()?.as_bytes()).ok()?;
        mac.update(&body);
        mac.verify_slice(
            &hex::decode(header(&headers, "x-hub-signature-256").strip_prefix("sha256=")?).ok()?,
        )
        .ok()
    };
    if is_signed().is_none() {
        return (StatusCode::UNAUTHORIZED, "The signature is wrong.\n").into_response();
    }
    let (event, delivery, config) = (
        header(&headers, "x-github-event"),
        header(&headers, "x-github-delivery"),
        &door.ear.site.config,
    );
    let Some(payload) =
        serde_json::from_slice::<Value>(&body).ok().filter(|_| !delivery.is_empty())
    else {
        return (
            StatusCode::BAD_REQUEST,
            "Set the webhook's content type to application/json. It needs a delivery id too.\n",
        )
            .into_response();
    };
    let triggers = config.triggers.iter().filter(|(_, trigger)| {
        trigger.takes_github_hooks() && events::matches(trigger, event, &payload)
    });
    let heard = triggers.filter_map(|(name, _)| {
        Some((
            format!("delivery:{name}:{delivery}"),
            events::heard(name, event, &payload, &Trust(&config.github.trust))?,
        ))
    });
    door.store(heard.collect()).await
}
