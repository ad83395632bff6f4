//! What the listener shows: the report, the event log, health and metrics.

use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;

use super::Ear;
use crate::daemon::client::{self, Watch};
use crate::host::process;
use crate::store::{EventView, ItemView, Page, Store};

#[derive(Deserialize)]
struct Since {
    since: Option<i64>,
}

pub fn routes(ear: Arc<Ear>) -> Router {
    let pages = Router::new()
        .route("/", get(report))
        .route("/history", get(history))
        .route("/stream", get(stream));
    pages.route("/health", get(health)).route("/metrics", get(metrics)).with_state(ear)
}

fn or_error(result: Result<impl IntoResponse>) -> Response {
    result.map_or_else(
        |error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response(),
        IntoResponse::into_response,
    )
}

impl Ear {
    fn store(&self) -> Result<Store> {
        Store::view(&self.home.database())
    }

    fn events(&self, after: i64) -> Result<Vec<EventView>> {
        self.store()?.events(Page { scope: Some(self.project), item: None, after })
    }
}

/// From another process, so that a long report holds up no webhook.
async fn report(State(ear): State<Arc<Ear>>) -> Response {
    let page = async {
        let output = process::run_self(
            &ear.home,
            &ear.site.location.root,
            &["report".into(), "--html".into()],
            "",
        )
        .await?;
        Ok(([("refresh", "30")], Html(process::successful(output, "the report")?)))
    };
    or_error(page.await)
}

async fn history(State(ear): State<Arc<Ear>>, Query(Since { since }): Query<Since>) -> Response {
    or_error(ear.events(since.unwrap_or(0)).map(|events| Json(json!({"events": events}))))
}

async fn stream(
    State(ear): State<Arc<Ear>>,
    Query(Since { since }): Query<Since>,
    headers: HeaderMap,
) -> Response {
    let resumed = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let start = resumed.or(since).map_or_else(|| ear.store()?.last_event(), Ok);
    let batches = |start| {
        futures_util::stream::unfold((ear, start, None), async |(ear, after, mut watch)| {
            loop {
                let events = ear.events(after).ok()?;
                match events.last().map(|last| last.seq) {
                    Some(last) => {
                        return Some((futures_util::stream::iter(events), (ear, last, watch)));
                    }
                    None => Watch::news(&ear.home, &mut watch).await,
                }
            }
        })
    };
    let as_event = |view: EventView| Event::default().id(view.seq.to_string()).json_data(&view);
    or_error(start.map(|start| {
        Sse::new(batches(start).flatten().map(as_event)).keep_alive(KeepAlive::default())
    }))
}

async fn health(State(ear): State<Arc<Ear>>) -> Response {
    let asked = tokio::time::timeout(
        std::time::Duration::from_secs(3),
        client::ask(&ear.home, &crate::daemon::protocol::Request::Collected(Vec::new())),
    )
    .await;
    match asked.context("the daemon does not answer").flatten() {
        Ok(_) => Json(json!({"ok": true})).into_response(),
        Err(error) => (
            StatusCode::SERVICE_UNAVAILABLE,
            Json(json!({"ok": false, "error": error.to_string()})),
        )
            .into_response(),
    }
}

async fn metrics(State(ear): State<Arc<Ear>>) -> Response {
    let text = || {
        let (store, now) = (ear.store()?, jiff::Timestamp::now());
        let (counts, account) = (store.counts(ear.project)?, store.account()?);
        let mut text = String::from("# TYPE midwatch_items gauge\n");
        for status in ItemView::STATUSES {
            writeln!(
                text,
                "midwatch_items{{status=\"{status}\"}} {}",
                counts.get(status).unwrap_or(&0)
            )?;
        }
        let cooling = account
            .cooldowns
            .active
            .iter()
            .filter(|cooldown| cooldown.outage.agent.is_claude())
            .map(|cooldown| now.duration_until(cooldown.until).as_secs_f64())
            .fold(0.0, f64::max);
        let (day, quota) = (account.ledger.last_day(now), account.ledger.quota);
        let gauges = [
            ("workers", Some(store.workers(Some(ear.project))?.len() as f64)),
            ("cooldown_seconds", Some(cooling)),
            ("last_day_usd", Some(day.usd)),
            ("last_day_tokens", Some(day.tokens as f64)),
            ("five_hour_quota_ratio", quota.five_hour.map(|usage| usage.used)),
            ("weekly_quota_ratio", quota.week.map(|usage| usage.used)),
        ];
        for (name, value) in gauges.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            writeln!(text, "# TYPE midwatch_{name} gauge\nmidwatch_{name} {value}")?;
        }
        Ok(([("content-type", "text/plain; version=0.0.4")], text))
    };
    or_error(text())
}
