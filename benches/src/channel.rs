//! One value through a channel, from tasks that send as fast as they can to one that receives.

use std::hint::black_box;

use tokio::{sync::mpsc, task::JoinSet};

use crate::harness::{Case, Contender, Table, timed};

#[derive(Clone, Copy)]
struct Shape {
    threads: usize,
    senders: u64,
    capacity: usize,
}

/// Times a channel per value sent. It is a macro so that each contender's calls are inlined alike.
macro_rules! contender {
    ($shape:expr, $make:expr, |$tx:ident, $value:ident| $send:expr) => {{
        let Shape { threads, senders, .. } = $shape;
        timed(
            threads,
            || (),
            async move |(), values| {
                let each = values.div_ceil(senders);
                #[allow(unused_mut, reason = "only tokio's receiver needs it")]
                let (tx, mut rx) = $make;
                let mut tasks = JoinSet::new();
                for $tx in vec![tx; senders as usize] {
                    tasks.spawn(async move {
                        for $value in 0..each {
                            let _outcome = black_box($send);
                        }
                    });
                }
                tasks.spawn(async move {
                    while let Some(value) = rx.recv().await {
                        black_box(value);
                    }
                });
                tasks.join_all().await;
                each * senders
            },
        )
    }};
}

macro_rules! ours {
    ($library:ident, $shape:expr, $policy:ident) => {{
        let capacity = $shape.capacity;
        contender!(
            $shape,
            $library::channel("values", capacity, $library::Overflow::$policy),
            |tx, value| tx.send(value).await
        )
    }};
}

fn waiting(shape: Shape) -> Contender {
    contender!(shape, mpsc::channel(shape.capacity), |tx, value| tx.send(value).await)
}

/// It yields as `send` does, or the receiver would never run.
fn trying(shape: Shape) -> Contender {
    contender!(shape, mpsc::channel(shape.capacity), |tx, value| {
        tokio::task::coop::consume_budget().await;
        tx.try_send(value)
    })
}

macro_rules! cases {
    ($table:expr, $library:ident, $metrics:literal) => {
        for (threads, senders) in [(1, 1), (1, 16), (2, 1), (2, 16)] {
            let mut compare = |policy, peer, target, shape: Shape, ours, theirs| {
                let name = &format!(
                    "Channel, {}, {policy}, capacity {}, senders {senders}, threads {threads}",
                    $metrics, shape.capacity
                );
                $table.compare(Case { name, peer, target }, ours, theirs);
            };
            let (send, try_send) = ("tokio `mpsc`", "tokio `mpsc`, `try_send`");
            for capacity in [1, 16, 1024] {
                let shape = Shape { threads, senders, capacity };
                let ours = ours!($library, shape, Wait);
                compare("waiting", send, Some(1.0), shape, ours, waiting(shape));
            }
            // Small enough that most values are dropped.
            let shape = Shape { threads, senders, capacity: 16 };
            let ours = ours!($library, shape, DropOldest);
            compare("dropping the oldest", send, Some(2.0), shape, ours, waiting(shape));
            let newest = || ours!($library, shape, DropNewest);
            compare("dropping the newest", send, Some(2.0), shape, newest(), waiting(shape));
            compare("dropping the newest", try_send, None, shape, newest(), trying(shape));
        }
    };
}

pub fn without_a_recorder(table: &mut Table) {
    cases!(table, bare, "metrics compiled out");
    cases!(table, tower_bounded, "no recorder");
}

pub fn with_a_recorder(table: &mut Table) {
    cases!(table, tower_bounded, "Prometheus");
}
