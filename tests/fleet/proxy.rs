//! An address for Redis whose connections can be cut, slowed or sent elsewhere.

use std::{pin::pin, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::sleep,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    Up,
    /// Connections are closed.
    Reset,
    /// Connections stay open, and what was sent arrives once the link is up again.
    Silent,
    /// Each reply takes this long.
    Slow(Duration),
}

#[derive(Clone, Copy)]
struct State {
    link: Link,
    target: u16,
    /// Connections of an earlier generation are silent for good.
    generation: u32,
}

pub(crate) struct Proxy {
    pub(crate) port: u16,
    state: watch::Sender<State>,
    _tasks: JoinSet<()>,
}

impl Proxy {
    pub(crate) async fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (state, watched) = watch::channel(State { link: Link::Up, target, generation: 0 });
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                relays.spawn(relay(client, watched.clone()));
            }
        });
        Self { port, state, _tasks: tasks }
    }

    pub(crate) fn set(&self, link: Link) {
        self.state.send_modify(|state| state.link = link);
    }

    /// As when a DNS name moves: open connections stay where they are.
    pub(crate) fn point_at(&self, target: u16) {
        self.state.send_modify(|state| state.target = target);
    }

    /// As when a firewall forgets them: new connections work.
    pub(crate) fn silence_open_connections(&self) {
        self.state.send_modify(|state| state.generation += 1);
    }
}

async fn relay(mut client: TcpStream, mut state: watch::Receiver<State>) -> Option<()> {
    let State { target, generation, .. } = *state.borrow();
    let mut server = TcpStream::connect(("127.0.0.1", target)).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let speed = state.clone();
    let mut forth = pin!(copy(&mut requests, &mut to_server));
    let mut back = pin!(async {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = replies.read(&mut buffer).await {
            let link = speed.borrow().link;
            if let Link::Slow(delay) = link {
                sleep(delay).await;
            }
            to_client.write_all(&buffer[..length]).await.ok()?;
        }
        Some(())
    });
    loop {
        let now = *state.borrow_and_update();
        if now.link == Link::Reset {
            return None;
        }
        let flows = now.link != Link::Silent && now.generation == generation;
        tokio::select! {
            biased;
            changed = state.changed() => changed.ok()?,
            _ = &mut forth, if flows => return None,
            _ = &mut back, if flows => return None,
        }
    }
}
