//! Connections between the nodes and the controller.
//!
//! As on TCP, frames keep their order, and are lost only with all that follow them. Each end learns
//! of a break in its own time, so an old connection can outlast the start of a new one.

use std::time::Duration;

use crane_craned::testing::Event;
use crane_model::api::ApiError;
use crane_model::{Frame, FromNode, ToNode};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::world::{World, clock};
use crate::runtime::{Connection, Request};

const REDIAL: Duration = Duration::from_millis(500);

pub(super) struct Wire {
    node: usize,
    /// The controller is reading it.
    is_served: bool,
    /// What the owner has sent on it, from when the node registers.
    outgoing: Option<UnboundedReceiver<Result<Frame<ToNode>, ApiError>>>,
    /// Frames that would arrive later are lost.
    broken_at: Duration,
    /// When the last frame in each direction arrives.
    up: Duration,
    down: Duration,
}

impl World {
    pub(super) fn dial(&mut self, node: usize) {
        if self.controller.is_none() || self.now < self.nodes[node].cut_until {
            let pause = self.dice.millis(10..REDIAL.as_millis() as u64);
            return self.in_this_craned(node, pause, Self::dial);
        }
        self.nodes[node].wire = Some(self.wires.len());
        let (broken_at, up, down) = (Duration::MAX, self.now, self.now);
        self.wires.push(Wire { node, is_served: true, outgoing: None, broken_at, up, down });
        self.tell_ledger(node, Event::Connected);
    }

    /// The node's end closes. What it had sent may still arrive.
    pub(super) fn hang_up(&mut self, node: usize) {
        if let Some(wire) = self.nodes[node].wire.take() {
            self.send_up(wire, None);
        }
    }

    /// `None` is the end of the stream.
    pub(super) fn send_up(&mut self, wire: usize, frame: Option<Frame<FromNode>>) {
        for frame in self.repeat_at_times(frame) {
            self.in_turn(
                |world| &mut world.wires[wire].up,
                move |world| world.reach_up(wire, frame),
            );
        }
    }

    fn send_down(&mut self, wire: usize, frame: Option<Frame<ToNode>>) {
        for frame in self.repeat_at_times(frame) {
            let arrive = move |world: &mut Self| world.reach_down(wire, frame);
            self.in_turn(|world| &mut world.wires[wire].down, arrive);
        }
    }

    fn repeat_at_times<T: Clone>(&mut self, frame: Option<T>) -> Vec<Option<T>> {
        if frame.is_none() || !self.mischance(25) {
            return vec![frame];
        }
        self.note("frames repeated", ());
        vec![frame; 2]
    }

    /// Puts on each wire what the owner has sent.
    pub(super) fn flush_wires(&mut self) {
        for wire in 0..self.wires.len() {
            while let Some(outgoing) = &mut self.wires[wire].outgoing {
                match outgoing.try_recv() {
                    Ok(frame) => self.send_down(wire, Some(frame.unwrap())),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => self.stop_serving(wire),
                }
            }
        }
    }

    fn reach_up(&mut self, wire: usize, frame: Option<Frame<FromNode>>) {
        let Wire { node, is_served, broken_at, .. } = self.wires[wire];
        let (node, cut_until) = (self.nodes[node].name.clone(), self.nodes[node].cut_until);
        if self.now < cut_until {
            return self.at(cut_until, move |world| world.reach_up(wire, frame));
        }
        let connection = Connection(wire as u32);
        let request = match frame {
            None if !is_served => return,
            None => Request::NodeClosed { node, connection },
            Some(_) if !is_served || broken_at <= self.now => return self.note("frames lost", ()),
            Some(_) if self.wires[wire].outgoing.is_none() => {
                let (outgoing, frames) = unbounded_channel();
                self.wires[wire].outgoing = Some(frames);
                Request::NodeOpened { node, connection, outgoing }
            }
            Some(frame) => {
                self.note("frames to the controller", (&node, &frame.body));
                Request::NodeSaid { node, connection, frame: Box::new(frame), at: clock() }
            }
        };
        self.tell_controller(request);
    }

    fn reach_down(&mut self, wire: usize, frame: Option<Frame<ToNode>>) {
        let Wire { node, broken_at, .. } = self.wires[wire];
        let cut_until = self.nodes[node].cut_until;
        if self.now < cut_until {
            return self.at(cut_until, move |world| world.reach_down(wire, frame));
        }
        let is_heard = self.nodes[node].wire == Some(wire);
        match frame {
            Some(_) if !is_heard || broken_at <= self.now => self.note("frames lost", ()),
            Some(frame) => {
                self.note("frames to nodes", (self.nodes[node].name.clone(), &frame.body));
                self.tell_ledger(node, Event::Received(frame));
            }
            None if is_heard => {
                self.redial(node);
                self.tell_ledger(node, Event::Disconnected);
            }
            None => {}
        }
    }

    pub(super) fn redial(&mut self, node: usize) {
        self.hang_up(node);
        let pause = self.delay();
        self.in_this_craned(node, pause, Self::dial);
    }

    fn stop_serving(&mut self, wire: usize) {
        if std::mem::take(&mut self.wires[wire].is_served) {
            self.wires[wire].outgoing = None;
            self.send_down(wire, None);
        }
    }

    /// The controller has died, with some of its last frames unsent.
    pub(super) fn reset_wires(&mut self) {
        for wire in 0..self.wires.len() {
            if self.wires[wire].is_served {
                let last_frame = self.now + self.dice.millis(0..8);
                self.wires[wire].broken_at = last_frame.min(self.wires[wire].broken_at);
                self.stop_serving(wire);
            }
        }
    }

    pub(super) fn break_wire(&mut self, node: usize) {
        let Some(wire) = self.nodes[node].wire else { return };
        self.note("connections broken", self.nodes[node].name.clone());
        self.wires[wire].broken_at = self.now;
        let (up, down) = (self.outage(), self.outage());
        self.after(up, move |world| world.send_up(wire, None));
        self.after(down, move |world| world.send_down(wire, None));
    }

    /// Frames wait until the network is whole again, and the controller may give up before that.
    pub(super) fn cut_off(&mut self, node: usize) {
        if self.now <= self.nodes[node].cut_until {
            return;
        }
        let (outage, name) = (self.outage(), self.nodes[node].name.clone());
        self.note("partitions", (&name, outage));
        self.nodes[node].cut_until = self.now + outage;
        let timeout = self.config.node_settings.timeout.filter(|timeout| *timeout < outage);
        let Some((wire, timeout)) = self.nodes[node].wire.zip(timeout) else { return };
        self.after(timeout, move |world| {
            let connection = Connection(wire as u32);
            world.tell_controller(Request::NodeSilent { node: name, connection });
        });
    }
}
