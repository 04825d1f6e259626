//! A connection to Redis that can be cut.

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    Up,
    /// Connections are closed.
    Reset,
    /// Connections stay open, and what was sent arrives once the link is up again.
    Silent,
}

pub(crate) struct Proxy {
    pub(crate) port: u16,
    link: watch::Sender<Link>,
    _tasks: JoinSet<()>,
}

impl Proxy {
    pub(crate) async fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let own_port = listener.local_addr().unwrap().port();
        let (link, state) = watch::channel(Link::Up);
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                relays.spawn(relay(client, port, state.clone()));
            }
        });
        Self { port: own_port, link, _tasks: tasks }
    }

    pub(crate) fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn relay(mut client: TcpStream, port: u16, mut link: watch::Receiver<Link>) -> Option<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let mut copy = std::pin::pin!(copy_bidirectional(&mut client, &mut server));
    loop {
        let state = *link.borrow_and_update();
        if state == Link::Reset {
            return None;
        }
        tokio::select! {
            biased;
            changed = link.changed() => changed.ok()?,
            _ = &mut copy, if state == Link::Up => return None,
        }
    }
}
