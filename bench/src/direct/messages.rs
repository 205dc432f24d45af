//! The queues and pub/sub, beside the plain commands that they are built on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use redis::streams::{StreamReadOptions, StreamReadReply};
use redis::{AsyncCommands, Client, Cmd};
use redis_layers::Redis;
use redis_layers::pubsub::Channel;
use redis_layers::queue::{ListQueue, Queue};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::{TASKS, in_parallel};
use crate::Effort;
use crate::apps::Side;
use crate::samples::{Samples, turns};
use crate::store::{Link, Store, connection_info, connection_manager, patient_connection};

const MESSAGES: u64 = 20_000;
const LIST_RECEIVERS: usize = 16;
const NAME: &str = "bench";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Transport {
    List,
    Stream,
    PubSub,
}

#[derive(Serialize, Deserialize)]
struct Message {
    number: u64,
    text: String,
}

/// The receiving tasks, which run until they are dropped.
struct Receivers {
    tasks: JoinSet<Result<()>>,
    received: UnboundedSender<u64>,
}

enum Sender {
    List(ListQueue<Message>),
    Stream(Queue<Message>),
    PubSub(Channel<Message>),
    /// With a command that lacks only the message.
    Raw(redis::aio::ConnectionManager, Cmd),
}

pub async fn messages(transport: Transport, effort: Effort) -> Result<Samples> {
    let mut samples = Samples::default();
    let count = MESSAGES * u64::from(effort.seconds);
    for side in turns(effort.rounds, 2).map(|turn| Side::ALL[turn]) {
        // A new server, on which no receiver of an earlier run is still waiting.
        let store = Store::start(Link::Loopback).await?;
        let (received, mut arrivals) = unbounded_channel();
        let tasks = JoinSet::new();
        let mut receivers = Receivers { tasks, received };
        let sender = Arc::new(match side {
            Side::Ours => ours(transport, &store.url(side), &mut receivers).await?,
            _ => raw(transport, &store.url(side), &mut receivers).await?,
        });
        let (before, start) = (store.usage().await?, Instant::now());
        let sending = in_parallel(count, move |number| Arc::clone(&sender).send(number));
        let receiving = async {
            let mut seen = vec![false; count as usize];
            for _ in 0..count {
                let number = arrivals.recv().await.context("the receivers ended")?;
                let is_repeat = std::mem::replace(&mut seen[number as usize], true);
                ensure!(!is_repeat, "message {number} arrived twice");
            }
            Ok(())
        };
        tokio::select! {
            done = async { tokio::try_join!(sending, receiving) } => done.context(side)?,
            Some(ended) = receivers.tasks.join_next() => bail!("{side}: a receiver gave {ended:?}"),
            () = tokio::time::sleep(PATIENCE * effort.seconds) => bail!("{side}: messages are missing"),
        };
        samples.push(
            side,
            "per_second",
            count as f64 / start.elapsed().as_secs_f64(),
        );
        let cpu_us = store.usage().await?.cpu_us - before.cpu_us;
        samples.push(side, "redis_us", cpu_us / count as f64);
    }
    Ok(samples.compare("per_second"))
}

impl Sender {
    async fn send(self: Arc<Self>, number: u64) -> Result<()> {
        let text = "x".repeat(100);
        let message = Message { number, text };
        match &*self {
            Self::List(queue) => queue.push(&message).await?,
            Self::Stream(queue) => _ = queue.enqueue(&message).await?,
            Self::PubSub(channel) => channel.publish(&message).await?,
            Self::Raw(connection, command) => {
                let mut command = command.clone();
                command.arg(serde_json::to_vec(&message)?);
                command.exec_async(&mut connection.clone()).await?;
            }
        }
        Ok(())
    }
}

async fn ours(transport: Transport, url: &str, receivers: &mut Receivers) -> Result<Sender> {
    let (sending, receiving) = (Redis::connect(url).await?, Redis::connect(url).await?);
    let received = receivers.received.clone();
    match transport {
        Transport::List => {
            let queue = ListQueue::<Message>::new(&receiving, NAME);
            for _ in 0..LIST_RECEIVERS {
                let (queue, received) = (queue.clone(), received.clone());
                receivers.tasks.spawn(async move {
                    while let Some(message) = queue.pop(PATIENCE).await? {
                        received.send(message.number)?;
                    }
                    Ok(())
                });
            }
            Ok(Sender::List(ListQueue::new(&sending, NAME)))
        }
        Transport::Stream => {
            let worker = Queue::<Message>::new(&receiving, NAME).worker(NAME);
            let working = worker.concurrency(TASKS as usize).run_fn(
                move |job| {
                    std::future::ready(received.send(job.value().number).map_err(Into::into))
                },
                std::future::pending::<()>(),
            );
            receivers.tasks.spawn(async { Ok(working.await?) });
            Ok(Sender::Stream(Queue::new(&sending, NAME)))
        }
        Transport::PubSub => {
            // The raw subscriber's buffer has no bound.
            let channel = Channel::<Message>::new(&receiving, NAME).buffer(MESSAGES as usize);
            let mut subscription = channel.subscribe().await?;
            receivers.tasks.spawn(async move {
                loop {
                    received.send(subscription.recv().await?.value().number)?;
                }
            });
            Ok(Sender::PubSub(Channel::new(&sending, NAME)))
        }
    }
}

async fn raw(transport: Transport, url: &str, receivers: &mut Receivers) -> Result<Sender> {
    let received = receivers.received.clone();
    let deliver = move |json: &[u8]| {
        let message: Message = serde_json::from_slice(json)?;
        anyhow::Ok(received.send(message.number)?)
    };
    let mut command = Cmd::new();
    match transport {
        Transport::List => {
            for _ in 0..LIST_RECEIVERS {
                let (mut connection, deliver) = (patient_connection(url).await?, deliver.clone());
                receivers.tasks.spawn(async move {
                    loop {
                        let (_, json): (String, Vec<u8>) = connection.blpop(NAME, 0.0).await?;
                        deliver(&json)?;
                    }
                });
            }
            command.arg(&["RPUSH", NAME]);
        }
        Transport::Stream => {
            let mut connection = patient_connection(url).await?;
            let () = connection.xgroup_create_mkstream(NAME, NAME, 0).await?;
            let read = StreamReadOptions::default().group(NAME, NAME);
            let read = read.count(TASKS as usize).block(0);
            receivers.tasks.spawn(async move {
                loop {
                    let reply: StreamReadReply =
                        connection.xread_options(&[NAME], &[">"], &read).await?;
                    let mut ids = Vec::new();
                    for entry in reply.keys.into_iter().flat_map(|stream| stream.ids) {
                        deliver(&entry.get::<Vec<u8>>("job").context("an empty entry")?)?;
                        ids.push(entry.id);
                    }
                    let () = connection.xack(NAME, NAME, &ids).await?;
                }
            });
            command.arg(&["XADD", NAME, "*", "job"]);
        }
        Transport::PubSub => {
            let mut subscriber = Client::open(connection_info(url)?)?
                .get_async_pubsub()
                .await?;
            subscriber.subscribe(NAME).await?;
            receivers.tasks.spawn(async move {
                let mut messages = subscriber.into_on_message();
                while let Some(message) = messages.next().await {
                    deliver(message.get_payload_bytes())?;
                }
                Ok(())
            });
            command.arg(&["PUBLISH", NAME]);
        }
    }
    Ok(Sender::Raw(connection_manager(url).await?, command))
}
