//! By default a slow client stands aside: it locks nobody out, and an honest one is never cut.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::Request,
    http::Version,
    routing::any,
};
use futures::{StreamExt, future::join_all, stream};
use http_body_util::BodyExt;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tower::{Layer, ServiceExt};
use tower_bounded::{
    CeilingLayer, Claim, Limit, Limiter, Queue, QueueLayer, WhenFull,
    testing::{self, idle},
};

use crate::support::*;

fn downloads() -> Router {
    routes()
        .route("/endless", any(|| async { endless() }))
        .route("/file", any(|| async { vec![7; 16 << 20] }))
        .route("/work", any(|_: Bytes| sleep(ms(20))))
}

fn paced(bytes: usize, millis: u64, times: usize) -> Body {
    Body::from_stream(stream::repeat(Bytes::from(vec![b'x'; bytes])).take(times).then(
        move |chunk| async move {
            sleep(ms(millis)).await;
            Ok::<_, Infallible>(chunk)
        },
    ))
}

#[derive(Clone, Copy, Debug)]
enum Slow {
    StoppedReader,
    SilentUploader,
    /// A byte every this many milliseconds.
    Trickler(u64),
}

/// It comes back a second after it is refused or cut.
async fn slow_client(app: Router, kind: Slow) {
    loop {
        let request = match kind {
            Slow::StoppedReader => get("/endless"),
            Slow::SilentUploader => post("/work", Version::HTTP_11, paced(1, 81_920_000, 1)),
            Slow::Trickler(millis) => post("/work", Version::HTTP_11, paced(1, millis, usize::MAX)),
        };
        let response = send(&app, request).await;
        if response.status() == 200 {
            std::future::pending::<()>().await;
        }
        drop(response);
        sleep(SECOND).await;
    }
}

#[test]
fn ten_times_as_many_slow_clients_as_slots_lock_nobody_out() {
    let kinds =
        [Slow::StoppedReader, Slow::SilentUploader, Slow::Trickler(4000), Slow::Trickler(90)];
    let limits = [
        (Limit::fixed(8), WhenFull::Reject),
        (Limit::fixed(8), WhenFull::Wait),
        (Limit::fixed(8), Queue::fifo(16).into()),
        (Limit::adaptive().max(8), Queue::adaptive(512).into()),
        (Limit::adaptive(), WhenFull::Reject),
    ];
    for (kind, (limit, when_full)) in kinds.iter().flat_map(|&it| limits.map(|limit| (it, limit))) {
        testing::run(async {
            let api = Limiter::new("api", limit, when_full);
            let app = downloads().layer(CeilingLayer::new(&api).http());
            let mut crowd: JoinSet<_> = (0..80).map(|_| slow_client(app.clone(), kind)).collect();
            sleep(10 * SECOND).await;
            let mut served = 0;
            for _ in 0..200 {
                let since = Instant::now();
                let (status, _) = start(&app, post("/work", Version::HTTP_11, "a")).await.unwrap();
                served += usize::from(status == 200 && since.elapsed() < ms(100));
                sleep(ms(17)).await;
            }
            assert!(served >= 198, "{served}: {kind:?}, {limit:?}, {when_full:?}");
            assert_eq!(api.stats().aborted, 0);
            crowd.shutdown().await;
            assert_eq!((api.stats().in_flight, api.stats().slow_clients), (0, 0));
        });
    }
}

/// Keeps every slot and every place in the queue busy.
fn flood(api: &Limiter) -> JoinSet<()> {
    let busy = |api: Limiter| async move {
        loop {
            _ = api.run(sleep(ms(700))).await;
            sleep(ms(300)).await;
        }
    };
    (0..6).map(|_| busy(api.clone())).collect()
}

/// Reads at 16 kB/s, from behind buffers that are refilled only when `hidden` bytes have left them.
async fn read_slowly(mut body: Body, hidden: usize) -> usize {
    let (mut total, mut buffered) = (0, 0);
    while let Some(frame) = body.frame().await {
        let bytes = frame.unwrap().into_data().unwrap().len();
        (total, buffered) = (total + bytes, buffered + bytes);
        if buffered >= hidden {
            sleep(ms(std::mem::take(&mut buffered) as u64 / 16)).await;
        }
    }
    total
}

#[test]
fn an_honest_transfer_finishes_on_a_full_server_even_with_no_place_to_stand_aside() {
    for (places, hidden) in [(64, 64 << 10), (64, 6 << 20), (0, 6 << 20)] {
        testing::run(async {
            let api = Limiter::new("api", 2, Queue::fifo(2));
            let app = downloads().layer(CeilingLayer::new(&api).http().max_slow_clients(places));
            let download = send(&app, get("/file")).await.into_body();
            let upload = start(&app, post("/echo", Version::HTTP_2, paced(64_000, 4000, 30)));
            idle().await;
            let mut flood = flood(&api);
            assert_eq!(read_slowly(download, hidden).await, 16 << 20);
            assert_eq!(upload.await.unwrap().1.len(), 1_920_000);
            assert_eq!(api.stats().aborted, 0);
            flood.shutdown().await;
        });
    }
}

#[test]
fn a_stream_of_small_frames_keeps_its_pace_on_a_full_server() {
    testing::run(async {
        let api = Limiter::new("api", 1, Queue::fifo(2));
        let rows = stream::repeat(Ok::<_, Infallible>([b'x'; 100].as_slice())).take(10_000);
        let app = routes().route("/rows", answering(Body::from_stream(rows)));
        let rows = send(&app.layer(CeilingLayer::new(&api).http()), get("/rows")).await.into_body();
        let (mut flood, since) = (flood(&api), Instant::now());
        assert_eq!(read_slowly(rows, 16_000).await, 1_000_000);
        assert!(since.elapsed() < 75 * SECOND, "{:?}", since.elapsed());
        flood.shutdown().await;
    });
}

#[test]
fn one_that_stood_aside_does_no_work_without_a_slot_and_is_first_to_get_one() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4));
        let chunks = Arc::new(AtomicUsize::new(0));
        let read = chunks.clone();
        let count = any(async move |upload: Body| {
            upload.into_data_stream().for_each(async |_| _ = read.fetch_add(1, Relaxed)).await;
        });
        let (app, (feed, upload)) = (routes().route("/count", count).layer(layer), Feed::new());
        let uploader = start(&app, post("/count", Version::HTTP_11, upload));
        idle().await;
        let since = Instant::now();
        let permit = api.acquire().await.unwrap();
        assert_eq!((since.elapsed().as_millis() / 100, api.stats().slow_clients), (5, 1));

        let newcomer = tokio::spawn(api.acquire());
        idle().await;
        feed.data("more");
        sleep(5 * SECOND).await;
        assert_eq!(chunks.load(Relaxed), 0);
        drop(permit);
        let permit = newcomer.await.unwrap().unwrap();
        assert_eq!(chunks.load(Relaxed), 1);

        drop((permit, feed));
        assert_eq!(uploader.await.unwrap().0, 200);
        assert_eq!((counts(api.stats()), api.stats().slow_clients), ((0, 0, 3, 0), 0));
    });
}

#[test]
fn an_upload_that_another_task_reads_stands_aside_and_ends() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4));
        let relay = any(async |upload: Body| {
            tokio::spawn(upload.collect()).await.unwrap().unwrap().to_bytes()
        });
        let app = routes().route("/relay", relay).layer(layer);
        let uploader = start(&app, post("/relay", Version::HTTP_2, paced(1, 3000, 4)));
        for _ in 0..3 {
            sleep(3100 * ms(1)).await;
            assert!(api.try_acquire().is_ok());
        }
        assert_eq!(uploader.await.unwrap().1, "xxxx");
    });
}

#[test]
fn a_stream_that_waits_for_its_own_next_event_holds_its_slot_even_after_standing_aside() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Reject);
        let (feed, body) = Feed::new();
        let app = routes().route("/feed", answering(body)).layer(layer);
        let mut events = send(&app, get("/feed")).await.into_body();
        sleep(SECOND).await;
        assert_eq!(status(&app, "/").await, 200);
        assert!(futures::poll!(events.frame()).is_pending());
        sleep(3600 * SECOND).await;
        assert_eq!((status(&app, "/").await.as_u16(), api.stats().aborted), (503, 0));
        feed.data("event");
        assert_eq!(next_data(&mut events).await, "event");
    });
}

#[test]
fn one_that_stood_aside_keeps_its_keys_share_and_takes_its_whole_cost_again() {
    testing::run(async {
        let api = Limiter::new("api", Limit::fixed(3).per_key(2), WhenFull::Reject);
        let claim = Claim::new().key("tenant").cost(2);
        let (feed, body) = Feed::new();
        let app = routes().route("/feed", answering(body));
        let app = app.layer(CeilingLayer::new(&api).http().claim(move |_| claim));
        let mut unread = send(&app, get("/feed")).await.into_body();
        sleep(SECOND).await;
        let others = api.try_acquire_with(Claim::new().cost(2)).unwrap();
        assert!(api.try_acquire_with(claim.cost(1)).is_err());

        assert!(futures::poll!(unread.frame()).is_pending());
        assert!(api.try_acquire().is_err(), "the free slot is saved for it");
        drop(others);
        assert_eq!(api.stats().in_flight, 2);
        drop((unread, feed));
        assert!(api.try_acquire_with(claim).is_ok());
        assert_eq!(api.stats().in_flight, 0);
    });
}

#[test]
fn with_no_place_left_the_slowest_is_cut_and_is_gone_first() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4));
        let app = downloads().layer(layer.max_slow_clients(2));
        let honest = start(&app, post("/echo", Version::HTTP_11, paced(16_000, 1000, 60)));
        idle().await;
        let (feed, silent) = Feed::new();
        let silent = tokio::spawn(app.clone().oneshot(post("/echo", Version::HTTP_11, silent)));
        sleep(3 * SECOND).await;
        let _unread = send(&app, get("/endless")).await;

        assert_eq!(status(&app, "/").await, 200);
        assert!(feed.is_dropped());
        let silent = silent.await.unwrap().unwrap();
        assert_eq!(
            (silent.status().as_u16(), &silent.headers()["connection"]),
            (408, &"close".parse().unwrap())
        );
        assert_eq!((honest.await.unwrap().1.len(), api.stats().aborted), (960_000, 1));
    });
}

#[test]
fn one_that_stood_aside_is_cut_after_a_long_silence_with_nobody_else_about() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Wait);
        let (app, (_feed, silent)) = (routes().layer(layer), Feed::new());
        let (silent, since) = (start(&app, post("/echo", Version::HTTP_2, silent)), Instant::now());
        idle().await;
        assert_eq!(status(&app, "/").await, 200);
        assert_eq!((silent.await.unwrap().0.as_u16(), since.elapsed().as_secs()), (408, 300));
        assert_eq!((api.stats().slow_clients, api.stats().aborted), (0, 1));
    });
}

#[test]
fn a_quiet_grpc_stream_that_stood_aside_is_not_cut_while_its_place_is_not_needed() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Wait);
        let app = routes().layer(layer);
        let mut request = post("/echo", Version::HTTP_2, paced(1, 3_600_000, 2));
        request.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
        let quiet = start(&app, request);
        idle().await;
        assert_eq!((status(&app, "/").await.as_u16(), api.stats().slow_clients), (200, 1));
        assert_eq!((&*quiet.await.unwrap().1, api.stats().aborted), ("xx", 0));
    });
}

#[test]
fn one_that_has_what_the_slots_holders_wait_for_does_not_deadlock_them() {
    testing::run(async {
        let (_, layer) = one_slot(WhenFull::Wait);
        let table = Arc::new(tokio::sync::Mutex::new(()));
        let write = any(async move |upload: Body| {
            let _locked = table.lock().await;
            _ = upload.collect().await;
        });
        let app = routes().route("/write", write).layer(layer);
        let slow = start(&app, post("/write", Version::HTTP_2, paced(1, 2000, 1)));
        idle().await;
        assert_eq!(status(&app, "/write").await, 200);
        assert_eq!(slow.await.unwrap().0, 408);
    });
}

#[test]
fn a_drain_cuts_no_transfer_and_reports_those_that_outlast_it() {
    for stall_timeout in [None, Some(SECOND)] {
        testing::run(async {
            let api = Limiter::new("api", 3, Queue::fifo(4));
            let layer = CeilingLayer::new(&api).http();
            let app = downloads().layer(
                stall_timeout.into_iter().fold(layer, |it, timeout| it.stall_timeout(timeout)),
            );
            let messages = start(&app, post("/echo", Version::HTTP_2, paced(1, 6000, 9)));
            let unread = [send(&app, get("/endless")).await, send(&app, get("/endless")).await];
            let _queued = start(&app, get("/"));
            idle().await;

            let left = api.drain(60 * SECOND).await.unwrap_err();
            assert_eq!(messages.await.unwrap().1, "xxxxxxxxx");
            assert_eq!((left.running + left.slow_clients, api.stats().aborted), (2, 0));
            for response in unread {
                assert!(!next_data(&mut response.into_body()).await.is_empty());
            }
        });
    }
}

#[test]
fn a_drain_waits_for_one_that_stood_aside() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Wait);
        let app = routes().layer(layer);
        let upload = start(&app, post("/echo", Version::HTTP_2, paced(1, 6000, 5)));
        idle().await;
        let since = Instant::now();
        assert_eq!(status(&app, "/").await, 200);
        assert_eq!((api.drain(60 * SECOND).await, since.elapsed().as_secs()), (Ok(()), 30));
        assert_eq!(upload.await.unwrap().1, "xxxxx");
    });
}

/// The slot is then another layer's, which only dropping the handler can free.
#[test]
fn beneath_a_queue_a_trickle_is_cut_and_an_honest_upload_is_not() {
    for (bytes, expected) in [(1, 408), (16_000, 200)] {
        testing::run(async {
            let queue = QueueLayer::new("front", Queue::fifo(4)).http().max_wait(100 * SECOND);
            let service = queue.layer(tower::limit::ConcurrencyLimit::new(routes(), 1));
            let call = |request: Request| tokio::spawn(service.clone().oneshot(request));
            let upload = call(post("/echo", Version::HTTP_2, paced(bytes, 1000, 30)));
            idle().await;
            assert_eq!(call(get("/")).await.unwrap().unwrap().status(), 200);
            assert_eq!(upload.await.unwrap().unwrap().status(), expected);
        });
    }
}

#[tokio::test]
async fn real_clients_that_stop_reading_lock_nobody_out_and_can_go_on() {
    for version in VERSIONS {
        let api = Limiter::new("api", 2, Queue::fifo(32));
        let address = serve(downloads().layer(CeilingLayer::new(&api).http())).await;
        let unread = join_all((0..6).map(|_| fetch(address, version, get("/file")))).await;
        assert_eq!(fetch(address, version, get("/")).await.status(), 200);
        assert!(api.stats().slow_clients >= 4);
        for response in unread {
            assert_eq!(
                soon(response.into_body().collect()).await.unwrap().to_bytes().len(),
                16 << 20
            );
        }
        assert_eq!(api.stats().aborted, 0);
    }
}

#[test]
fn one_that_stood_aside_gets_its_slot_back_from_a_stopped_reader_after_a_close() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Wait);
        let late = any(async || (sleep(10 * SECOND).await, endless()).1);
        let app = routes().route("/late", late).layer(layer);
        let upload = start(&app, post("/echo", Version::HTTP_2, paced(1, 5000, 1)));
        idle().await;
        let unread = tokio::spawn(app.clone().oneshot(get("/late")));
        sleep(SECOND).await;
        api.close();
        assert_eq!(timeout(20 * SECOND, upload).await.unwrap().unwrap().1, "x");
        drop(unread);
    });
}

#[test]
fn what_an_upload_sent_while_it_waited_counts_as_progress() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4));
        let (app, (feed, upload)) = (routes().layer(layer.max_slow_clients(0)), Feed::new());
        let permit = api.try_acquire().unwrap();
        let upload = start(&app, post("/echo", Version::HTTP_2, upload));
        feed.data(vec![b'x'; 320_000]);
        idle().await;
        drop(permit);
        let _newcomer = start(&app, get("/"));
        sleep(20 * SECOND).await;
        drop(feed);
        assert_eq!(upload.await.unwrap().1.len(), 320_000);
    });
}

#[test]
fn a_waiter_at_an_adaptive_limit_s_maximum_gets_the_slot_of_a_client_that_turns_slow() {
    testing::run(async {
        let api = Limiter::new("api", Limit::adaptive().max(1), Queue::fifo(1));
        let late = any(|| async {
            sleep(SECOND).await;
            endless()
        });
        let app = routes().route("/late", late).layer(CeilingLayer::new(&api).http());
        let since = Instant::now();
        let waiter = async {
            sleep(ms(10)).await;
            status(&app, "/").await
        };
        let (_unread, status) = tokio::join!(send(&app, get("/late")), waiter);
        assert_eq!(status, 200);
        assert!((SECOND..2 * SECOND).contains(&since.elapsed()), "{:?}", since.elapsed());
    });
}

#[test]
fn a_handler_that_gives_up_on_its_upload_and_works_keeps_its_slot() {
    let by_timeout = any(async |mut upload: Body| {
        _ = tokio::time::timeout(ms(100), upload.frame()).await;
        sleep(60 * SECOND).await;
    });
    let by_select = any(async |mut upload: Body| {
        tokio::select! { biased; () = sleep(ms(100)) => {}, _ = upload.frame() => {} }
        sleep(60 * SECOND).await;
    });
    for handler in [by_timeout, by_select] {
        testing::run(async {
            let (api, layer) = one_slot(WhenFull::Reject);
            let (app, (_feed, silent)) =
                (routes().route("/work", handler).layer(layer), Feed::new());
            let working = start(&app, post("/work", Version::HTTP_2, silent));
            sleep(30 * SECOND).await;
            assert_eq!((status(&app, "/").await.as_u16(), api.stats().slow_clients), (503, 0));
            assert_eq!(working.await.unwrap().0, 200);
        });
    }
}

#[test]
fn a_silent_upload_stands_aside_in_each_of_two_ceilings() {
    testing::run(async {
        let [(outer, above), (inner, beneath)] = [(); 2].map(|()| one_slot(Queue::fifo(4)));
        let (app, (feed, silent)) = (routes().layer(beneath).layer(above), Feed::new());
        let uploader = start(&app, post("/echo", Version::HTTP_2, silent));
        idle().await;
        for chunk in ["a", "b"] {
            assert_eq!(status(&app, "/").await, 200);
            feed.data(chunk);
            idle().await;
            assert_eq!([&outer, &inner].map(|it| it.stats().in_flight), [0, 0]);
        }
        drop(feed);
        assert_eq!(uploader.await.unwrap().1, "ab");
    });
}

#[test]
fn a_handler_that_gives_up_on_its_upload_keeps_its_slot_in_every_ceiling() {
    testing::run(async {
        let work = any(async |mut upload: Body| {
            _ = timeout(ms(100), upload.frame()).await;
            sleep(600 * SECOND).await;
        });
        let ceilings = [(); 3].map(|()| one_slot(WhenFull::Reject));
        let app = routes().route("/work", work);
        let app = ceilings.iter().fold(app, |app, (_, layer)| app.layer(layer.clone()));
        let (_feed, silent) = Feed::new();
        let working = start(&app, post("/work", Version::HTTP_2, silent));
        sleep(30 * SECOND).await;
        assert_eq!(ceilings.each_ref().map(|(api, _)| api.try_acquire().is_ok()), [false; 3]);
        assert_eq!(working.await.unwrap().0, 200);
    });
}

#[test]
fn a_slow_upload_stands_aside_from_one_limiter_in_two_layers() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4));
        let app = routes().layer(layer.clone()).layer(layer);
        let messages = start(&app, post("/echo", Version::HTTP_2, paced(1, 6000, 3)));
        idle().await;
        for _ in 0..3 {
            assert_eq!(timeout(SECOND, status(&app, "/")).await.unwrap(), 200);
            sleep(5 * SECOND).await;
        }
        assert_eq!(messages.await.unwrap().1, "xxx");
        assert_eq!((counts(api.stats()), api.stats().aborted), ((0, 0, 4, 0), 0));
    });
}

#[test]
fn a_short_longest_wait_holds_while_a_slow_client_stands_aside() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4).max_wait(ms(50)));
        let app = downloads().layer(layer);
        let _unread = send(&app, get("/endless")).await;
        sleep(SECOND).await;
        let (_held, since) = (api.try_acquire().unwrap(), Instant::now());
        assert_eq!((status(&app, "/").await.as_u16(), since.elapsed()), (503, ms(50)));
    });
}

/// Hands on at once all that `body` has ready, as compression does. So it can answer its reader while
/// `body` is pending, and then not poll that again.
fn gathered(body: Body) -> Body {
    let chunks = body.into_data_stream().ready_chunks(16);
    Body::from_stream(
        chunks.map(|chunks| Result::<Vec<_>, _>::from_iter(chunks).map(|it| it.concat())),
    )
}

#[test]
fn a_stopped_reader_stands_aside_behind_a_layer_that_reads_ahead() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4));
        let app = routes().route("/rows", answering(paced(20_000, 1, 10))).layer(layer);
        let mut rows = gathered(send(&app, get("/rows")).await.into_body());
        assert_eq!(next_data(&mut rows).await.len(), 20_000);

        assert_eq!(timeout(2 * SECOND, status(&app, "/")).await.unwrap(), 200);
        assert_eq!(rows.collect().await.unwrap().to_bytes().len(), 180_000);
        assert_eq!((counts(api.stats()), api.stats().aborted), ((0, 0, 2, 0), 0));
    });
}

#[test]
fn a_reader_that_stops_while_its_body_waits_for_a_slot_does_not_keep_that_slot() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4));
        let app = downloads().layer(layer);
        let mut download = send(&app, get("/endless")).await.into_body();
        let held = api.acquire().await.unwrap();
        assert!(futures::poll!(download.frame()).is_pending());
        drop(held);

        assert_eq!(timeout(2 * SECOND, status(&app, "/")).await.unwrap(), 200);
        sleep(200 * SECOND).await;
        assert_eq!((next_data(&mut download).await.len(), api.stats().aborted), (64 << 10, 0));
    });
}
