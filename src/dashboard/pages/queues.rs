//! All queues, and one queue with its groups and schedules.

use futures_util::future::{join_all, try_join, try_join_all};

use super::context::{Context, ROWS, explain, name_cell, open_by_name};
use crate::codec::Raw;
use crate::dashboard::address::action::Action;
use crate::dashboard::address::route::Route;
use crate::dashboard::view::page::{Block, Cell, Chart, Facts, Page, Tone};
use crate::dashboard::view::wording::{excerpt, payload_excerpt};
use crate::error::Result;
use crate::inspect::{Name, Pattern};
use crate::queue::inspect::{Activity, OutboxActivity};
use crate::queue::{GroupStats, JobState, ListQueue, Queue, ScheduleStatus};

/// A queue without groups keeps its jobs for the first, and shows them to a group of any name.
const FIRST_GROUP: &str = "(first group)";

/// How many groups of each queue the list of all queues shows.
const GROUPS_IN_LIST: usize = 8;

/// A group at one moment.
pub(super) struct GroupState {
    name: String,
    pub(super) stats: GroupStats,
    pub(super) activity: Activity,
}

pub(super) async fn list(context: &Context<'_>) -> Result<Page> {
    let mut page = Page::live("Queues");
    let names = context.names(&mut page).await;
    let is_queue = |name: &&Name| matches!(name.pattern(), Pattern::Queue | Pattern::ListQueue);
    let (listed, next) = context.rows_of(names.iter().filter(is_queue))?;
    let (queues, lists): (Vec<_>, Vec<_>) =
        (listed.into_iter()).partition(|name| name.pattern() == Pattern::Queue);

    let mut rows = Vec::new();
    let reads = queues.iter().map(|name| rows_of_queue(context, name));
    for (name, read) in queues.iter().zip(join_all(reads).await) {
        match read {
            Ok((more, are_all)) => {
                rows.extend(more);
                let more = format!("{} has more groups than are shown here.", name.name());
                page.notices
                    .extend((!are_all).then_some((Tone::Plain, more)));
            }
            // One queue that cannot be read must not hide the others.
            Err(error) => page.fail(&error, format!("{}: {}", name.name(), explain(&error))),
        }
    }
    // Names that cannot be opened have a row of one cell, and the first row has all labels.
    rows.sort_by_key(|row| row.len() == 1);
    let if_empty = "No queue was found. A queue is listed once it has had a job or a worker.";
    page.paged_table("Groups", if_empty, rows, next);

    if !lists.is_empty() {
        let rows = lists.iter().map(|name| row_of_list(context, name));
        page.table("List queues", "", try_join_all(rows).await?);
    }
    page.folded_forms.extend(open_by_name(Pattern::Queue));
    Ok(page)
}

/// Also says whether those are all of its groups.
async fn rows_of_queue(context: &Context<'_>, name: &Name) -> Result<(Vec<Facts>, bool)> {
    if name.is_digest() {
        return Ok((vec![vec![("Queue", name_cell(name))]], true));
    }
    let (groups, are_all) =
        groups_of(&context.inspector.queue(name.name()), GROUPS_IN_LIST).await?;
    let row =
        |group: &GroupState| [vec![("Queue", name_cell(name))], group.row(name.name())].concat();
    Ok((groups.iter().map(row).collect(), are_all))
}

async fn row_of_list(context: &Context<'_>, name: &Name) -> Result<Facts> {
    let (label, waiting) = if name.is_digest() {
        (name_cell(name), Cell::Empty)
    } else {
        let list = ListQueue::with_codec(context.redis(), name.name(), Raw);
        (Cell::text(name.name()), Cell::Number(list.depth().await?))
    };
    Ok(vec![("Queue", label), ("Waiting", waiting)])
}

pub(super) async fn queue(context: &Context<'_>, name: &str) -> Result<Page> {
    let (queue, offset) = (context.inspector.queue(name), context.offset()? as u64);
    let ((groups, are_all), mut schedules) = try_join(
        groups_of(&queue, 4 * ROWS),
        queue.schedules(offset, ROWS + 1),
    )
    .await?;

    let mut page = Page::live(name);
    if !are_all {
        page.notice(Tone::Plain, "Only the first 200 groups are shown.");
    }
    page.blocks.push(charts(&groups));
    let rows = groups.iter().map(|group| {
        let mut row = group.row(name);
        row.push(("Actions", Cell::Actions(group.actions(name))));
        row
    });
    page.table("Groups", "", rows.collect());
    let next = (schedules.len() > ROWS).then(|| (offset + ROWS as u64).to_string());
    schedules.truncate(ROWS);
    let rows = schedules
        .iter()
        .map(|it| row_of_schedule(name, it))
        .collect();
    page.paged_table("Schedules", "This queue has no schedule.", rows, next);
    let outboxes = queue.outboxes().await?;
    if !outboxes.is_empty() {
        let rows = outboxes.iter().take(4 * ROWS).map(row_of_outbox);
        page.table("Outboxes", "", rows.collect());
    }
    Ok(page)
}

fn row_of_outbox(outbox: &OutboxActivity) -> Facts {
    let set_aside = match outbox.set_aside {
        0 => Cell::Number(0),
        rows => Cell::Alarm(rows),
    };
    vec![
        ("Name", Cell::text(&outbox.name)),
        ("Relayed", Cell::Number(outbox.relayed)),
        ("Set aside", set_aside),
        ("Last row", Cell::Time(outbox.last_row_at)),
    ]
}

fn row_of_schedule(queue: &str, schedule: &ScheduleStatus<Vec<u8>>) -> Facts {
    let run = Action::RunSchedule {
        name: queue.to_owned(),
        schedule: schedule.name().to_owned(),
    };
    vec![
        ("Name", Cell::text(schedule.name())),
        ("When", Cell::Code(schedule.schedule().to_string())),
        ("Next tick", Cell::Time(schedule.next_tick())),
        ("Payload", Cell::Code(payload_excerpt(schedule.bytes()))),
        (
            "Error",
            Cell::maybe(schedule.last_error().map(excerpt), Cell::Text),
        ),
        ("Actions", Cell::Actions(vec![run])),
    ]
}

/// Up to `limit` groups, and whether those are all.
async fn groups_of(queue: &Queue<Vec<u8>>, limit: usize) -> Result<(Vec<GroupState>, bool)> {
    let mut names = queue.groups().await?;
    if names.is_empty() {
        names.push(FIRST_GROUP.to_owned());
    }
    let reads = names
        .iter()
        .take(limit)
        .map(|it| GroupState::read(queue, it));
    Ok((try_join_all(reads).await?, names.len() <= limit))
}

/// The depth and the lag of the group that is furthest behind, and the throughput of all.
pub(super) fn charts(groups: &[GroupState]) -> Block {
    let depth = groups.iter().map(|group| group.stats.depth()).max();
    let lag = groups.iter().map(|group| group.stats.lag()).max();
    let worked_off: u64 = groups.iter().map(|it| it.activity.worked_off).sum();
    let chart = |title, unit, value, is_total| Chart {
        title,
        unit,
        value,
        is_total,
    };
    Block::Charts(vec![
        chart("Depth", "jobs", depth.unwrap_or(0) as f64, false),
        chart("Lag", "s", lag.unwrap_or_default().as_secs_f64(), false),
        chart("Throughput", "jobs/s", worked_off as f64, true),
    ])
}

impl GroupState {
    pub(super) async fn read(queue: &Queue<Vec<u8>>, name: &str) -> Result<Self> {
        let group = queue.group(name);
        let (stats, activity) = try_join(group.stats(), group.activity()).await?;
        let name = name.to_owned();
        Ok(Self {
            name,
            stats,
            activity,
        })
    }

    pub(super) fn route(&self, queue: &str, state: Option<JobState>) -> Route {
        Route::Group {
            name: queue.to_owned(),
            group: self.name.clone(),
            state: state.map(|state| state.to_string()),
        }
    }

    /// `None` for the states whose jobs are not counted.
    pub(super) fn count(&self, state: JobState) -> Option<u64> {
        match state {
            JobState::Waiting => Some(self.stats.waiting()),
            JobState::Delayed => Some(self.stats.delayed()),
            JobState::Running => Some(self.stats.running()),
            JobState::Retrying => Some(self.stats.retrying()),
            JobState::Dead => Some(self.stats.dead()),
            JobState::Done | JobState::Cancelled => None,
        }
    }

    pub(super) fn status(&self) -> Cell {
        match self.live_workers() {
            _ if !self.stats.exists() => Cell::badge(Tone::Warning, "not created"),
            _ if self.stats.is_paused() => Cell::badge(Tone::Warning, "paused"),
            0 if self.stats.depth() > 0 => Cell::badge(Tone::Bad, "no worker"),
            0 => Cell::badge(Tone::Plain, "no worker"),
            _ => Cell::badge(Tone::Good, "active"),
        }
    }

    pub(super) fn actions(&self, queue: &str) -> Vec<Action> {
        let (name, group) = (queue.to_owned(), self.name.clone());
        match (self.stats.exists(), self.stats.is_paused()) {
            (false, _) => Vec::new(),
            (true, true) => vec![Action::Resume { name, group }],
            (true, false) => vec![Action::Pause { name, group }],
        }
    }

    fn live_workers(&self) -> u64 {
        let workers = self.activity.workers.iter();
        workers.filter(|worker| !worker.is_overdue()).count() as u64
    }

    fn row(&self, queue: &str) -> Facts {
        let count = |state| {
            let count = self.count(state).unwrap_or(0);
            match state {
                _ if count == 0 => Cell::Number(0),
                JobState::Dead => Cell::Alarm(count).linked(self.route(queue, Some(state))),
                _ => Cell::Number(count).linked(self.route(queue, Some(state))),
            }
        };
        vec![
            (
                "Group",
                Cell::text(&self.name).linked(self.route(queue, None)),
            ),
            ("Status", self.status()),
            ("Workers", Cell::Number(self.live_workers())),
            ("Waiting", count(JobState::Waiting)),
            ("Running", count(JobState::Running)),
            ("Delayed", count(JobState::Delayed)),
            ("Retrying", count(JobState::Retrying)),
            ("Dead", count(JobState::Dead)),
            ("Lag", Cell::Duration(self.stats.lag())),
        ]
    }
}
