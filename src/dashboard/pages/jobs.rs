//! One group with its workers and jobs, and one job.

use std::time::SystemTime;

use super::context::{Context, ROWS};
use super::queues::{GroupState, charts};
use crate::dashboard::address::action::Action;
use crate::dashboard::address::route::Route;
use crate::dashboard::view::page::{Block, Cell, Facts, Form, Page, Tab, Tone};
use crate::dashboard::view::wording::{excerpt, is_secret, payload, payload_excerpt};
use crate::error::{Error, ErrorKind, Result};
use crate::queue::inspect::WorkerActivity;
use crate::queue::{JobId, JobState, JobStatus};

type Job = JobStatus<Vec<u8>>;

const STATES: [JobState; 7] = [
    JobState::Waiting,
    JobState::Running,
    JobState::Delayed,
    JobState::Retrying,
    JobState::Dead,
    JobState::Done,
    JobState::Cancelled,
];

pub(super) async fn group(
    context: &Context<'_>,
    name: &str,
    group: &str,
    state: Option<&str>,
) -> Result<Page> {
    let state = state.map_or(Ok(JobState::Waiting), parse_state)?;
    let queue = context.inspector.queue(name);
    let jobs = queue.group(group).jobs(state, context.from, ROWS).await?;
    let now = GroupState::read(&queue, group).await?;

    let mut page = Page::live(group);
    let parent = Route::Queue { name: name.into() };
    page.parents.push((name.to_owned(), parent));
    page.blocks.push(Block::Tiles(vec![
        ("Status", now.status()),
        ("Depth", Cell::Number(now.stats.depth())),
        ("Lag", Cell::Duration(now.stats.lag())),
        ("Dead", Cell::Alarm(now.stats.dead())),
    ]));
    page.blocks.push(charts(std::slice::from_ref(&now)));
    let mut actions = now.actions(name);
    if now.stats.dead() > 0 {
        let (name, group) = (name.to_owned(), group.to_owned());
        actions.push(Action::RetryAll { name, group });
    }
    page.blocks.push(Block::Buttons(actions));
    let tabs = STATES.map(|each| Tab {
        label: each.to_string(),
        count: now.count(each),
        route: now.route(name, Some(each)),
        is_current: each == state,
    });
    page.blocks.push(Block::Tabs(tabs.into()));

    let ids = jobs.jobs().iter().filter(|_| state == JobState::Dead);
    let ids = Vec::from_iter(ids.map(Job::id));
    let mut deaths = queue.group(group).times_of_death(&ids).await?.into_iter();
    let rows = jobs.jobs().iter();
    let rows = (rows.map(|job| row(name, group, job, deaths.next().flatten()))).collect();
    let if_empty = match now.count(state) {
        Some(_) => "No job is in this state.",
        None => "No job is kept in this state. Only tracked jobs are kept once they have ended.",
    };
    page.paged_table(
        "Jobs",
        if_empty,
        rows,
        jobs.next_cursor().map(str::to_owned),
    );
    let workers = now.activity.workers.iter().map(row_of_worker);
    page.table(
        "Workers",
        "No worker has been heard from.",
        workers.collect(),
    );
    let by_id = Form::look_up(&route_of(name, group, ""), "id", "Job ID");
    page.folded_forms.push(by_id);
    Ok(page)
}

pub(super) async fn job(context: &Context<'_>, name: &str, group: &str, id: &str) -> Result<Page> {
    let queue = context.inspector.queue(name);
    let id: JobId = id.parse()?;
    let job = queue.group(group).status(&id).await?;

    let mut page = Page::live(id.as_str());
    let parent = Route::Group {
        name: name.to_owned(),
        group: group.to_owned(),
        state: job.as_ref().map(|job| job.state().to_string()),
    };
    page.parents = vec![
        (name.to_owned(), Route::Queue { name: name.into() }),
        (group.to_owned(), parent),
    ];
    let Some(job) = job else {
        // For a job that was here, this is no fault, and most often good news.
        let absence = match id.is_tracked() {
            true => "This job is not kept: it was discarded, ended long ago, or never existed.",
            false => {
                "This job is not waiting, running or dead. If it was enqueued here, it has \
                 succeeded, unless somebody removed it. Only tracked jobs are kept after that."
            }
        };
        page.notice(Tone::Plain, absence);
        page.failure = Some(Error::new(ErrorKind::Lost, absence));
        (page.folded_forms).push(Form::look_up(&route_of(name, group, ""), "id", "Job ID"));
        return Ok(page);
    };
    let dead = Vec::from_iter((job.state() == JobState::Dead).then_some(&id));
    let died_at = queue
        .group(group)
        .times_of_death(&dead)
        .await?
        .pop()
        .flatten();
    let tone = match job.state() {
        JobState::Running | JobState::Done => Tone::Good,
        JobState::Retrying => Tone::Warning,
        JobState::Dead => Tone::Bad,
        _ => Tone::Plain,
    };
    let mut facts = vec![("State", Cell::badge(tone, job.state().to_string()))];
    facts.extend(facts_of(&job, died_at));
    page.blocks.push(Block::Facts(facts));
    page.blocks.push(Block::Buttons(actions(name, group, &job)));
    let [_, result] = job.progress_and_result();
    let texts = [
        (error_label(&job), job.last_error().map(str::to_owned)),
        ("Payload", job.bytes().map(payload)),
        ("Result", result.map(payload)),
    ];
    let texts = texts
        .into_iter()
        .filter_map(|(title, text)| Some(Block::Code(title, text?)));
    page.blocks.extend(texts);
    let headers = job.headers().map(|(name, value)| {
        let value = if is_secret(name) { "(hidden)" } else { value };
        vec![("Name", Cell::text(name)), ("Value", Cell::text(value))]
    });
    let headers = Vec::from_iter(headers);
    if !headers.is_empty() {
        page.table("Headers", "", headers);
    }
    Ok(page)
}

fn parse_state(text: &str) -> Result<JobState> {
    let names = STATES.map(|state| state.to_string());
    let position = names
        .iter()
        .position(|it| it.eq_ignore_ascii_case(text.trim()));
    let unknown = || Error::invalid_input(format!("a job's state is one of {}", names.join(", ")));
    position.map(|at| STATES[at]).ok_or_else(unknown)
}

fn route_of(name: &str, group: &str, id: &str) -> Route {
    Route::Job {
        name: name.to_owned(),
        group: group.to_owned(),
        id: id.to_owned(),
    }
}

/// Only a job that is dead or retrying stands where it does because of its last error.
fn error_label(job: &Job) -> &'static str {
    match job.state() {
        JobState::Dead | JobState::Retrying => "Error",
        _ => "Error of an earlier attempt",
    }
}

fn facts_of(job: &Job, died_at: Option<SystemTime>) -> Facts {
    let priority = Some(job.priority()).filter(|&priority| priority != 0);
    let progress = job.progress_and_result()[0].map(payload_excerpt);
    vec![
        ("Enqueued", Cell::Time(job.id().enqueued_at())),
        ("Died", Cell::maybe(died_at, Cell::Time)),
        ("Due", Cell::maybe(job.due_at(), Cell::Time)),
        ("Attempts", Cell::Number(job.attempts().into())),
        (
            "Priority",
            Cell::maybe(priority, |it| Cell::Decimal(it.to_string())),
        ),
        ("Ordering key", Cell::maybe(job.ordering_key(), Cell::text)),
        ("Progress", Cell::maybe(progress, Cell::Code)),
    ]
}

fn row(name: &str, group: &str, job: &Job, died_at: Option<SystemTime>) -> Facts {
    let id = job.id().as_str();
    let mut row = vec![(
        "ID",
        Cell::Code(id.into()).linked(route_of(name, group, id)),
    )];
    row.extend(facts_of(job, died_at));
    row.extend([
        (
            "Payload",
            Cell::maybe(job.bytes().map(payload_excerpt), Cell::Code),
        ),
        (
            error_label(job),
            Cell::maybe(job.last_error().map(excerpt), Cell::Text),
        ),
        ("Actions", Cell::Actions(actions(name, group, job))),
    ]);
    row
}

fn actions(name: &str, group: &str, job: &Job) -> Vec<Action> {
    let subject = || (name.to_owned(), group.to_owned(), job.id().to_string());
    let mut actions = Vec::new();
    if job.state() == JobState::Dead {
        let (name, group, id) = subject();
        actions.push(Action::Retry { name, group, id });
        let (name, group, id) = subject();
        actions.push(Action::Discard { name, group, id });
    }
    if job.due_at().is_some() {
        let (name, group, id) = subject();
        actions.push(Action::RunJob { name, group, id });
    }
    if job.can_be_cancelled() {
        let (name, group, id) = subject();
        actions.push(Action::Cancel { name, group, id });
    }
    actions
}

fn row_of_worker(worker: &WorkerActivity) -> Facts {
    let status = match worker.running {
        _ if worker.is_overdue() => Cell::badge(Tone::Bad, "silent"),
        0 => Cell::badge(Tone::Plain, "idle"),
        _ => Cell::badge(Tone::Good, "busy"),
    };
    vec![
        ("Name", Cell::text(&worker.name)),
        ("Status", status),
        ("Jobs held", Cell::Number(worker.running)),
        ("Silent for", Cell::Duration(worker.silent_for)),
        ("Lease", Cell::maybe(worker.lease, Cell::Duration)),
    ]
}
