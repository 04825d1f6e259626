//! Order, laziness, bounds and errors, which are the same for both tools.

use std::{cell::Cell, convert::Infallible, future::ready, sync::Arc};

use futures::{FutureExt, channel::mpsc, stream, stream::FusedStream};
use tokio::time::{Instant, sleep, timeout};
use tower::service_fn;
use tower_bounded::testing::{Probe, ProbeError::Failed, idle};

use crate::support::*;

on_both! {
    fn results_come_in_input_order_at_any_size() {
        for (limit, items) in [(1, 0), (1, 5), (3, 2), (4, 4), (5, 23), (70, 200), (300, 1000)] {
            let probe = Probe::taking(|&n| ms(1 + n as u64 * 7919 % 13));
            let all: Result<Vec<_>, _> = results!(limit, probe, stream::iter(0..items)).try_collect().await;
            assert_eq!((all, probe.peak()), (Ok(Vec::from_iter(0..items)), limit.min(items)));
        }
    }

    fn unordered_results_come_as_they_finish() {
        let (probe, start) = (taking([30, 10, 15]), Instant::now());
        let rows = results!(2, probe, stream::iter(0..3)).unordered();
        let all: Vec<_> = rows.map(|n| (n.unwrap(), start.elapsed())).collect().await;
        assert_eq!(all, [(1, ms(10)), (2, ms(25)), (0, ms(30))]);
    }

    fn input_is_pulled_only_as_slots_come_free() {
        let (probe, pulled) = (Probe::holding(), Cell::new(0));
        let mut rows = results!(3, probe, counted(&pulled));
        idle().await;
        assert_eq!(pulled.get(), 0);
        timeout(ms(5), rows.next()).await.unwrap_err();
        assert_eq!(pulled.get(), 3);
        probe.release(1);
        timeout(ms(5), rows.next()).await.unwrap_err();
        assert_eq!((pulled.get(), probe.running()), (4, vec![0, 2, 3]));
    }

    fn an_input_that_waits_holds_up_no_result_and_is_not_asked_after_its_end() {
        let (probe, (feed, input)) = (taking([5]), mpsc::unbounded());
        // `unfold` panics if it is polled after its end.
        let input = stream::unfold(input, async |mut input| Some((input.next().await?, input)));
        let mut rows = results!(4, probe, input);
        for n in 0..3 {
            timeout(ms(50), rows.next()).await.unwrap_err();
            feed.unbounded_send(n).unwrap();
            assert_eq!(rows.next().await, Some(Ok(n)));
        }
        feed.unbounded_send(3).unwrap();
        drop(feed);
        assert_eq!([rows.next().await, rows.next().await, rows.next().await], [Some(Ok(3)), None, None]);
        assert!(rows.is_terminated());
    }

    fn a_slow_early_item_leaves_no_slot_idle() {
        let (probe, start) = (taking([100, 10]), Instant::now());
        assert_eq!(results!(2, probe, stream::iter(0..11)).count().await, 11);
        assert_eq!(start.elapsed(), ms(100));
    }

    fn nothing_starts_while_the_buffer_is_over_its_bound() {
        for bound in [0, 1, 10] {
            let (probe, pulled) = (taking([1000, 1]), Cell::new(0));
            let mut rows = results!(2, probe, counted(&pulled)).buffer(bound);
            timeout(ms(900), rows.next()).await.unwrap_err();
            assert_eq!((probe.running(), pulled.get()), (vec![0], bound + 2));
            assert_eq!(rows.take(50).count().await, 50);
        }
    }

    fn the_largest_settings_work() {
        let probe = taking([1]);
        let rows = results!(usize::MAX, probe, stream::iter(0..600)).buffer(usize::MAX);
        assert_eq!(rows.stop_on(sleep(ms(5)), std::time::Duration::MAX).count().await, 600);
    }

    fn a_slow_consumer_holds_a_bounded_number_of_results() {
        for is_ordered in [true, false] {
            let alive = Arc::new(());
            let token = Arc::downgrade(&alive);
            let service = service_fn(move |_| ready(Ok::<_, Infallible>(token.upgrade())));
            let rows = results!(4, service, stream::iter(0..));
            let (mut rows, bound) = if is_ordered { (rows, 64) } else { (rows.unordered(), 4) };
            for _ in 0..1000 {
                drop(rows.next().await);
                sleep(ms(1)).await;
                assert!(Arc::strong_count(&alive) - 1 <= bound + 4);
            }
        }
    }

    fn the_first_error_stops_everything_even_behind_a_slow_item() {
        let (probe, start) = (taking([5, FOR_EVER, 6, 10, FOR_EVER]), Instant::now());
        probe.fail(3);
        let mut rows = results!(4, probe, stream::iter(0..));
        assert_eq!(rows.by_ref().collect::<Vec<_>>().await, [Ok(0), Err(Failed(3))]);
        assert_eq!((start.elapsed(), probe.started().len(), probe.running()), (ms(10), 6, vec![]));
        let stats = rows.stats();
        assert_eq!((stats.admitted, stats.aborted, stats.in_flight, stats.queued), (6, 4, 0, 0));
        let done = rows.stop().await;
        assert_eq!((&done.discarded, &done.cut_short), (&vec![2], &None));
        assert_eq!(Vec::from_iter((0..20).filter(|&n| done.is_finished(n))), [0, 2]);
        assert_eq!(Vec::from_iter((0..20).filter(|&n| done.was_yielded(n))), [0]);
    }

    fn an_unordered_stream_yields_all_that_had_finished_before_the_error() {
        let probe = taking([FOR_EVER, 5, 10]);
        probe.fail(2);
        let all: Vec<_> = results!(3, probe, stream::iter(0..3)).unordered().collect().await;
        assert_eq!(all, [Ok(1), Err(Failed(2))]);
    }

    fn collecting_yields_every_result_and_error_with_its_index() {
        let probe = taking([30, 20, 10]);
        probe.fail(1);
        let expected = [(0, Ok(0)), (1, Err(Failed(1))), (2, Ok(2))];
        let rows = || results!(collecting 3, probe, stream::iter(0..3));
        assert_eq!(rows().collect::<Vec<_>>().await, expected);
        probe.fail(1);
        assert!(rows().unordered().collect::<Vec<_>>().await.iter().rev().eq(&expected));
    }

    fn an_error_of_the_source_is_the_error_of_the_item_in_its_place() {
        let probe = taking([1, FOR_EVER]);
        let input = stream::iter([Ok(0), Ok(1), Err::<_, Error>(Failed(99)), Ok(3)]);
        let mut rows = results!(fallible 3, probe, input.then(|row| sleep(ms(5)).map(move |()| row)));
        assert_eq!(rows.by_ref().collect::<Vec<_>>().await, [Ok(0), Err(Failed(99))]);
        assert_eq!((probe.started(), rows.stop().await.unfinished), (vec![0, 1], vec![1, 2]));
    }

    fn items_that_never_wait_still_let_other_tasks_run() {
        let (probe, other) = (Probe::new(), tokio::spawn(async {}));
        let rows = results!(8, probe, stream::iter(0..100_000));
        assert!(rows.take_while(|_| ready(!other.is_finished())).count().await < 1000);
    }

    fn a_panic_reaches_the_consumer_and_stops_the_rest() {
        let probe = Probe::holding();
        let inside = probe.clone();
        let consumer = tokio::spawn(async move { results!(3, inside, stream::iter(0..9)).count().await });
        idle().await;
        probe.panic_on(1);
        assert!(consumer.await.unwrap_err().is_panic());
        assert_eq!((probe.started().len(), probe.running()), (3, vec![]));
    }

    fn a_spawned_task_can_stream_what_it_borrows() {
        let task = tokio::spawn(async {
            let (probe, words) = (Probe::new(), ["a", "bc"].map(String::from));
            let lengths = stream::iter(0..2).map(|n: usize| words[n].len());
            results!(2, probe, lengths).try_collect::<Vec<_>>().await
        });
        assert_eq!(task.await.unwrap(), Ok(vec![1, 2]));
    }
}

#[test]
fn memory_does_not_grow_with_the_input() {
    use futures::StreamExt;
    use tower::Layer;
    use tower_bounded::{FanOutLayer, Group};

    async fn fetch(n: usize) -> Result<Vec<u8>, Infallible> {
        if n.is_multiple_of(1000) {
            sleep(ms(1)).await;
        }
        Ok(vec![0; 1000])
    }
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.unwrap();
    let fan_out = FanOutLayer::new("flat", 8).layer(service_fn(fetch));
    let peaks = |items| {
        let input = || stream::iter(0..items);
        let peak =
            |run: &dyn Fn() -> usize| allocation_counter::measure(|| assert_eq!(run(), items));
        [
            peak(&|| runtime.block_on(fan_out.stream(input()).count())).bytes_max,
            peak(&|| runtime.block_on(Group::new("flat", 8).stream(input().map(fetch)).count()))
                .bytes_max,
        ]
    };
    for (few, many) in peaks(5000).into_iter().zip(peaks(50_000)) {
        assert!(many <= few + 4096 && many < 256 << 10, "{few} {many}");
    }
}
