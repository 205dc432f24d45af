//! Keeps the names in use at hand, since no page can wait for a scan of a million keys.
//!
//! A scan starts only when a page is asked for. A small Redis is scanned anew for every page. A
//! large one is scanned in the background, and pages show what the last scan found.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::error::Error;
use crate::inspect::{Inspector, NamesInUse};
use crate::runtime::{OwnedTask, sleep, timeout};

/// A scan of at most this many calls is cheap enough to repeat for every page.
const FEW_CALLS: u32 = 16;

/// A longer scan pauses after each call for this many times the call's duration.
const PAUSE_FACTOR: u32 = 3;

/// A longer scan is repeated after this many times its duration, so that a page that stays open
/// takes less than a fortieth of Redis's time.
const REST_FACTOR: u32 = 10;

const PAGE_PATIENCE: Duration = Duration::from_millis(100);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Census {
    inspector: Inspector,
    findings: watch::Sender<Findings>,
    task: Mutex<Option<OwnedTask<()>>>,
}

#[derive(Clone, Default)]
pub(crate) struct Findings {
    pub(crate) names: Arc<NamesInUse>,
    /// The scan that found `names`. `None` while the first is under way.
    pub(crate) scan: Option<EndedScan>,
    is_scanning: bool,
}

#[derive(Clone)]
pub(crate) struct EndedScan {
    began: Instant,
    pub(crate) ended: Instant,
    pub(crate) is_large: bool,
    /// Why a master was left out.
    pub(crate) failure: Option<Error>,
}

impl Census {
    pub(crate) fn new(inspector: Inspector) -> Self {
        Self {
            inspector,
            findings: watch::Sender::default(),
            task: Mutex::default(),
        }
    }

    /// For a person: whatever is known after a short wait.
    pub(crate) async fn promptly(&self) -> Findings {
        self.start_if_due(None);
        let is_large = (self.findings.borrow().scan.as_ref()).is_some_and(|scan| scan.is_large);
        if !is_large && let Ok(findings) = timeout(PAGE_PATIENCE, self.scan_ended()).await {
            return findings;
        }
        self.findings.borrow().clone()
    }

    /// For a program: the findings of a whole scan.
    pub(crate) async fn completely(&self) -> Findings {
        self.start_if_due(None);
        self.scan_ended().await
    }

    /// Ends the rest after a scan that is too old for a lookup which was made at `asked`.
    pub(crate) fn look_again(&self, asked: Instant) {
        self.start_if_due(Some(asked));
    }

    /// The findings of a scan that is new enough for such a lookup.
    pub(crate) async fn since(&self, asked: Instant) -> Findings {
        loop {
            self.look_again(asked);
            let findings = self.scan_ended().await;
            if findings.are_since(asked) {
                return findings;
            }
        }
    }

    /// The names of such a scan, if one has ended.
    pub(crate) fn names_since(&self, asked: Instant) -> Option<Arc<NamesInUse>> {
        let findings = self.findings.borrow();
        (findings.are_since(asked)).then(|| Arc::clone(&findings.names))
    }

    /// Another page may start the next scan at once, so this waits for a new ending, not for rest.
    async fn scan_ended(&self) -> Findings {
        let mut findings = self.findings.subscribe();
        let ended = |findings: &Findings| findings.scan.as_ref().map(|scan| scan.ended);
        let before = ended(&findings.borrow());
        let _ = (findings.wait_for(|it| !it.is_scanning || ended(it) != before)).await;
        Findings {
            is_scanning: false,
            ..findings.borrow().clone()
        }
    }

    fn start_if_due(&self, asked: Option<Instant>) {
        let mut task = self.task.lock();
        let starts = self.findings.send_if_modified(|findings| {
            let rests = findings.scan.as_ref().is_some_and(EndedScan::is_recent)
                && asked.is_none_or(|asked| findings.are_since(asked));
            let starts = !findings.is_scanning && !rests;
            findings.is_scanning |= starts;
            starts
        });
        if starts {
            let scanning = scan(self.inspector.clone(), self.findings.clone());
            let scanning = self.inspector.redis.spawn_untracked(scanning);
            *task = Some(scanning.owned());
        }
    }
}

impl Findings {
    /// A small Redis is scanned for every page, so its findings are never much older than that.
    fn are_since(&self, asked: Instant) -> bool {
        (self.scan.as_ref()).is_some_and(|scan| !scan.is_large || scan.began >= asked)
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.scan.as_ref()?.failure.clone()
    }

    /// Whether a scan that should have taken no time has not ended yet.
    pub(crate) fn is_overdue(&self) -> bool {
        self.is_scanning && self.scan.as_ref().is_some_and(|scan| !scan.is_large)
    }
}

impl EndedScan {
    fn is_recent(&self) -> bool {
        // The names of a master that was down must not stay missing for long.
        let factor = if self.failure.is_some() {
            1
        } else {
            REST_FACTOR
        };
        self.is_large && self.ended.elapsed() < (self.ended - self.began) * factor
    }
}

async fn scan(inspector: Inspector, findings: watch::Sender<Findings>) {
    let (mut scan, began) = (inspector.scan(), Instant::now());
    let (mut calls, mut failure, mut shown_at) = (0, None, began);
    loop {
        let asked = Instant::now();
        match scan.advance().await {
            Ok(false) => break,
            Ok(true) => calls += 1,
            Err(error) => {
                failure = Some(error);
                continue;
            }
        }
        if calls > FEW_CALLS {
            sleep(asked.elapsed() * PAUSE_FACTOR).await;
        }
        if findings.borrow().scan.is_none() && shown_at.elapsed() >= PROGRESS_INTERVAL {
            let so_far = Arc::new(scan.found.clone());
            findings.send_modify(|findings| findings.names = so_far);
            shown_at = Instant::now();
        }
    }
    findings.send_replace(Findings {
        names: Arc::new(scan.found),
        scan: Some(EndedScan {
            began,
            ended: Instant::now(),
            is_large: calls > FEW_CALLS,
            failure,
        }),
        is_scanning: false,
    });
}
