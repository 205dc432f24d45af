//! What a page says, whatever it is rendered as.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::dashboard::address::action::Action;
use crate::dashboard::address::route::{Route, query_of};
use crate::error::Error;

#[derive(Default)]
pub(crate) struct Page {
    pub(crate) title: String,
    /// The pages between the section's and this one.
    pub(crate) parents: Vec<(String, Route)>,
    pub(crate) notices: Vec<(Tone, String)>,
    pub(crate) forms: Vec<Form>,
    pub(crate) blocks: Vec<Block>,
    /// For what is seldom needed. They are folded away, below the rest.
    pub(crate) folded_forms: Vec<Form>,
    /// Whether a browser reads it again every few seconds.
    pub(crate) is_live: bool,
    /// Why a part of it is missing.
    pub(crate) failure: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Tone {
    Plain,
    Good,
    Warning,
    Bad,
}

pub(crate) type Facts = Vec<(&'static str, Cell)>;

pub(crate) enum Block {
    /// The few figures that matter most.
    Tiles(Facts),
    Facts(Facts),
    Table(Table),
    /// A payload, with its title.
    Code(&'static str, String),
    /// Small print about what precedes it.
    Note(&'static str),
    Charts(Vec<Chart>),
    Tabs(Vec<Tab>),
    Buttons(Vec<Action>),
    /// Asks whether the action is meant.
    Confirmation(Action),
}

pub(crate) struct Table {
    pub(crate) title: &'static str,
    /// Each has the same labels. A column that is empty in every row is not shown.
    pub(crate) rows: Vec<Facts>,
    pub(crate) if_empty: &'static str,
    /// Whether rows may be missing.
    pub(crate) is_in_doubt: bool,
    pub(crate) is_paged: bool,
    /// The cursor of the rows that follow.
    pub(crate) next: Option<String>,
}

/// One reading. The browser keeps the earlier ones.
pub(crate) struct Chart {
    pub(crate) title: &'static str,
    pub(crate) unit: &'static str,
    pub(crate) value: f64,
    /// Whether `value` is a running total, whose growth in a second is drawn.
    pub(crate) is_total: bool,
}

pub(crate) struct Tab {
    pub(crate) label: String,
    pub(crate) count: Option<u64>,
    pub(crate) route: Route,
    pub(crate) is_current: bool,
}

/// One typed field, which completes the address of a page or of an action.
pub(crate) struct Form {
    pub(crate) query: String,
    pub(crate) field: &'static str,
    pub(crate) label: &'static str,
    pub(crate) hint: &'static str,
    pub(crate) button: &'static str,
    pub(crate) is_action: bool,
}

#[derive(Clone, Default)]
pub(crate) enum Cell {
    #[default]
    Empty,
    Text(String),
    /// The start of a payload, on one line.
    Code(String),
    Number(u64),
    /// A number that should be 0.
    Alarm(u64),
    /// A decimal number, digit for digit.
    Decimal(String),
    /// A fraction of a whole.
    Share(f64),
    Bytes(u64),
    Duration(Duration),
    Time(SystemTime),
    Badge(Tone, String),
    Link(Box<Cell>, Route),
    Actions(Vec<Action>),
}

impl Page {
    pub(crate) fn new(title: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            ..Self::default()
        }
    }

    pub(crate) fn live(title: impl Into<String>) -> Self {
        Self {
            is_live: true,
            ..Self::new(title)
        }
    }

    pub(crate) fn notice(&mut self, tone: Tone, text: impl Into<String>) {
        self.notices.push((tone, text.into()));
    }

    /// Tells of a part that could not be read. The rest is still shown.
    pub(crate) fn fail(&mut self, error: &Error, text: String) {
        self.notice(Tone::Bad, text);
        self.is_live |= error.is_outage();
        self.failure = Some(error.clone());
    }

    pub(crate) fn table(&mut self, title: &'static str, if_empty: &'static str, rows: Vec<Facts>) {
        self.blocks.push(Block::Table(Table {
            title,
            rows,
            if_empty,
            is_in_doubt: false,
            is_paged: false,
            next: None,
        }));
    }

    pub(crate) fn paged_table(
        &mut self,
        title: &'static str,
        if_empty: &'static str,
        rows: Vec<Facts>,
        next: Option<String>,
    ) {
        self.blocks.push(Block::Table(Table {
            title,
            rows,
            if_empty,
            is_in_doubt: false,
            is_paged: true,
            next,
        }));
    }

    /// Where a part could not be read, an empty table does not mean that there is nothing.
    pub(crate) fn doubt_empty_tables(&mut self, why: &'static str) {
        for block in &mut self.blocks {
            if let Block::Table(table) = block {
                (table.if_empty, table.is_in_doubt) = (why, true);
            }
        }
    }

    /// The actions that it offers as buttons.
    pub(crate) fn actions(&self) -> Vec<&Action> {
        let mut all = Vec::new();
        for block in &self.blocks {
            match block {
                Block::Buttons(actions) => all.extend(actions),
                Block::Table(table) => {
                    for (_, cell) in table.rows.iter().flatten() {
                        if let Cell::Actions(actions) = cell {
                            all.extend(actions);
                        }
                    }
                }
                _ => {}
            }
        }
        all
    }

    /// Takes away everything that offers an action.
    pub(crate) fn make_read_only(&mut self) {
        self.forms.retain(|form| !form.is_action);
        self.blocks.retain(|it| !matches!(it, Block::Buttons(_)));
        for block in &mut self.blocks {
            if let Block::Table(table) = block {
                for row in &mut table.rows {
                    row.retain(|(_, cell)| !matches!(cell, Cell::Actions(_)));
                }
            }
        }
    }
}

impl Table {
    /// The positions and labels of the columns that have something to show.
    pub(crate) fn columns(&self) -> Vec<(usize, &'static str)> {
        let labels = self.rows.first().into_iter().flatten().map(|it| it.0);
        let is_used = |at: usize| (self.rows.iter()).any(|row| !cell_at(row, at).is_empty());
        labels.enumerate().filter(|&(at, _)| is_used(at)).collect()
    }

    pub(crate) fn is_numeric(&self, column: usize) -> bool {
        (self.rows.iter()).any(|row| cell_at(row, column).is_numeric())
    }
}

pub(crate) fn cell_at(row: &Facts, column: usize) -> &Cell {
    row.get(column).map_or(&Cell::Empty, |(_, cell)| cell)
}

impl Form {
    /// What `route` has for `field` is shown as typed already.
    pub(crate) fn look_up(route: &Route, field: &'static str, label: &'static str) -> Self {
        Self {
            query: query_of(route),
            field,
            label,
            hint: "",
            button: "Look up",
            is_action: false,
        }
    }

    pub(crate) fn act(action: &Action, field: &'static str, label: &'static str) -> Self {
        Self {
            query: query_of(action),
            field,
            label,
            hint: "",
            button: action.label(),
            is_action: true,
        }
    }

    pub(crate) fn hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }
}

impl Cell {
    pub(crate) fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub(crate) fn badge(tone: Tone, text: impl Into<String>) -> Self {
        Self::Badge(tone, text.into())
    }

    pub(crate) fn maybe<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map(cell).unwrap_or_default()
    }

    pub(crate) fn linked(self, route: Route) -> Self {
        Self::Link(Box::new(self), route)
    }

    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Actions(actions) => actions.is_empty(),
            cell => matches!(cell, Self::Empty),
        }
    }

    fn is_numeric(&self) -> bool {
        use Cell::{Alarm, Bytes, Decimal, Duration, Link, Number};
        match self {
            Link(cell, _) => cell.is_numeric(),
            cell => matches!(
                cell,
                Number(_) | Alarm(_) | Decimal(_) | Bytes(_) | Duration(_)
            ),
        }
    }
}
