//! Who holds what, and who waits, by line of source.
//!
//! ```
//! use tower_bounded::{Dump, Limiter, WhenFull};
//!
//! Dump::track_holders(true);
//! let db = Limiter::new("db", 8, WhenFull::Reject);
//!
//! let before = Dump::take();
//! let forgotten: Vec<_> = (0..3).map(|_| db.try_acquire()).collect();
//! let growth = Dump::take().since(&before);
//!
//! println!("{growth}"); // +3  limiter "db"  holding  0 -> 3  src/main.rs:7:46
//! assert_eq!((growth.changes[0].before, growth.changes[0].after), (0, 3));
//! ```

use std::{cmp::Reverse, collections::BTreeMap, fmt, panic::Location, time::Duration};

use super::{Stats, census};

/// Every live limiter, queue, group, pool and channel of the process, at one moment.
///
/// It is plain data: it holds nothing of any request but its route's name, and keeps nothing alive.
/// `Display` prints it for people, and with the `serde` feature it is `Serialize`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
#[must_use]
pub struct Dump {
    /// By name.
    pub entries: Vec<Entry>,
}

/// One limiter, queue, group, pool or channel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Entry {
    /// The name that it was given.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// Where it was made.
    #[cfg_attr(feature = "serde", serde(serialize_with = "text::site"))]
    pub made_at: &'static Location<'static>,
    /// Its levels and counters.
    pub stats: Stats,
    /// Its holders and waiters, by role and then the most numerous first.
    pub lines: Vec<Line>,
    /// What an adaptive limit has given each route, by name.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Vec::is_empty"))]
    pub routes: Vec<Route>,
}

/// One [route](crate::Claim::route) of an adaptive limiter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Route {
    /// Such as `GET /items/{id}`. It is empty for the calls that name no route.
    pub name: String,
    /// Why it has the limit that it has.
    pub state: RouteState,
    /// The slots that it may use, together with the routes that it shares them with.
    pub limit: usize,
    /// The routes that slowed down when it did.
    pub shared_with: Vec<String>,
    /// The slots that it holds.
    pub in_flight: usize,
    /// The part of `in_flight` that is outside the limit: streams, and long polls.
    pub long_lived: usize,
    /// How many of its calls are waiting.
    pub queued: usize,
}

/// What an adaptive limit knows of a [`Route`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum RouteState {
    /// No bottleneck is known, so its limit rises with demand.
    Healthy,
    /// Its calls slowed down or failed, and its limit has been cut to see whether that helps.
    Trial,
    /// The cut helped, and its limit follows the capacity of what it depends on.
    Overloaded,
}

/// Which tool an [`Entry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Kind {
    /// A [`Limiter`](crate::Limiter), or what a layer keeps in place of one.
    Limiter,
    /// A [`QueueLayer`](crate::QueueLayer).
    Queue,
    /// A `Group`.
    Group,
    /// A `Pool`.
    Pool,
    /// A channel.
    Channel,
    /// A `RateLimitLayer`.
    Rate,
    /// A `BreakerLayer`.
    Breaker,
}

/// Those of one role that came from one line of source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Line {
    /// What they are doing.
    pub role: Role,
    /// The call that asked for the slot, or that made the layer. `None` for those that were not
    /// [tracked](Dump::track_holders).
    #[cfg_attr(feature = "serde", serde(serialize_with = "text::known_site"))]
    pub site: Option<&'static Location<'static>>,
    /// How many there are. A permit is one, whatever it cost.
    pub count: usize,
    /// How long the oldest has been at it, if that is known.
    #[cfg_attr(feature = "serde", serde(rename = "oldest_seconds", serialize_with = "text::age"))]
    pub oldest: Option<Duration>,
}

/// What those of a [`Line`] are doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Role {
    /// Holding a slot.
    Holding,
    /// Holding a slot for a response body that the client has yet to read. They are among the
    /// holders too.
    BodyUnread,
    /// Holding a slot for an upload that the client has yet to send. They are among the holders too.
    UploadUnsent,
    /// Their turn has come, and their future has not been polled since.
    NotPolled,
    /// Waiting for a slot, a service, or room in a pool or a channel.
    Waiting,
    /// Keeping a place in a pool's queue for a job that has not been submitted.
    Reserved,
    /// Waiting for a channel's sink to store a value. The line is the channel's own.
    Spilling,
    /// Waiting for a channel's next value.
    Receiving,
    /// In a [`Growth`] only: the limiters, groups and so on themselves, by where they were made.
    Alive,
}

/// How two dumps differ.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
#[must_use]
pub struct Growth {
    /// The lines whose count changed, the one that grew most first.
    pub changes: Vec<Change>,
}

/// One line's count in two dumps, summed over everything of one name and kind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Change {
    /// As in [`Entry`].
    pub name: String,
    /// As in [`Entry`].
    pub kind: Kind,
    /// As in [`Line`].
    pub role: Role,
    /// As in [`Line`].
    #[cfg_attr(feature = "serde", serde(serialize_with = "text::known_site"))]
    pub site: Option<&'static Location<'static>>,
    /// The count in the earlier dump.
    pub before: usize,
    /// The count in the later dump.
    pub after: usize,
}

impl Dump {
    /// Looks at everything, one at a time. Each is locked while its waiters are counted. Under
    /// traffic, an entry's lines and its stats can differ by what came and went meanwhile.
    pub fn take() -> Self {
        Self { entries: census::take(None) }
    }

    /// Starts or stops noting where and when each slot is taken, throughout the process. It is off
    /// at first. Slots that were taken while it was off are counted without a line.
    ///
    /// Those who wait for a place in a pool's full queue, or keep one, show only while it is on.
    pub fn track_holders(on: bool) {
        census::set_tracking(on);
    }

    /// What has grown, or shrunk, since an earlier dump.
    pub fn since(&self, earlier: &Self) -> Growth {
        let mut counts = BTreeMap::<_, [usize; 2]>::new();
        for (side, dump) in [earlier, self].into_iter().enumerate() {
            for entry in &dump.entries {
                let lines = entry.lines.iter().map(|line| (line.role, line.site, line.count));
                for (role, site, count) in lines.chain([(Role::Alive, Some(entry.made_at), 1)]) {
                    counts.entry((&entry.name, entry.kind, role, site)).or_default()[side] += count;
                }
            }
        }
        let mut changes: Vec<_> = counts
            .into_iter()
            .filter(|(_, [before, after])| before != after)
            .map(|((name, kind, role, site), [before, after])| Change {
                name: name.clone(),
                kind,
                role,
                site,
                before,
                after,
            })
            .collect();
        changes.sort_by_key(|change| Reverse(change.growth()));
        Growth { changes }
    }
}

impl Change {
    fn growth(&self) -> i128 {
        self.after as i128 - self.before as i128
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.iter().try_for_each(|entry| entry.fmt(f))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, kind, made_at, stats, lines, routes } = self;
        let Stats { limit, in_flight, queued, admitted, dropped, aborted, .. } = *stats;
        write!(f, "{kind} {name:?}, made at {made_at}\n  ")?;
        match (kind, limit) {
            (Kind::Channel, _) => {}
            (_, usize::MAX) => write!(f, "{in_flight} in flight, ")?,
            _ => write!(f, "{in_flight} of {limit} in flight, ")?,
        }
        writeln!(f, "{queued} queued; {admitted} admitted, {dropped} dropped, {aborted} aborted")?;
        for &Line { role, site, count, oldest } in lines {
            let oldest = oldest.map_or(String::new(), |age| format!("oldest {age:.1?}"));
            writeln!(f, "  {count:>6} {role:<13}  {oldest:<14}  {}", Whence(site))?;
        }
        routes.iter().try_for_each(|route| writeln!(f, "  {route}"))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, state, limit, shared_with, in_flight, long_lived, queued } = self;
        let why = match state {
            RouteState::Healthy => "healthy, so it rises with demand",
            RouteState::Trial => "cut after a slowdown, to see whether that helps",
            RouteState::Overloaded => "overloaded, since more calls only made each slower",
        };
        write!(
            f,
            "route {name:?}: {in_flight} in flight ({long_lived} long-lived), {queued} queued; "
        )?;
        write!(f, "limit {limit}")?;
        if !shared_with.is_empty() {
            write!(f, " with {shared_with:?}")?;
        }
        write!(f, ": {why}")
    }
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.changes.is_empty() {
            return writeln!(f, "nothing changed");
        }
        self.changes.iter().try_for_each(|change| {
            let Change { name, kind, role, site, before, after } = change;
            let (growth, site) = (change.growth(), Whence(*site));
            writeln!(f, "{growth:>+6}  {kind} {name:?}  {role}  {before} -> {after}  {site}")
        })
    }
}

struct Whence(Option<census::Site>);

impl fmt::Display for Whence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(site) => site.fmt(f),
            None => f.write_str("(untracked: see `Dump::track_holders`)"),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Holding => "holding",
            Self::BodyUnread => "body unread",
            Self::UploadUnsent => "upload unsent",
            Self::NotPolled => "not polled",
            Self::Waiting => "waiting",
            Self::Reserved => "reserved",
            Self::Spilling => "spilling",
            Self::Receiving => "receiving",
            Self::Alive => "alive",
        })
    }
}

#[cfg(feature = "serde")]
mod text {
    use std::time::Duration;

    use serde::{Serialize, Serializer};

    use super::census::Site;

    pub(super) fn site<S: Serializer>(site: &Site, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(site)
    }

    pub(super) fn known_site<S: Serializer>(site: &Option<Site>, to: S) -> Result<S::Ok, S::Error> {
        site.map(ToString::to_string).serialize(to)
    }

    pub(super) fn age<S: Serializer>(age: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        age.map(|age| age.as_secs_f64()).serialize(to)
    }
}
