// Follows the shop's event streams. Over HTTP/1 a browser opens only six connections to a server, so
// with streams of their own a few tabs would block every request. This therefore runs as a worker
// that all tabs share, or, where there are no such workers, in the tab that is in front.
function eventStreams(tell) {
  let news, session, lastNews, isOn;

  async function followNews() {
    lastNews ??= await fetch("/news/latest").then(answer => answer.ok ? answer.json() : undefined, () => undefined);
    if (!isOn || (news && news.readyState !== EventSource.CLOSED)) return;
    if (lastNews === undefined) return setTimeout(followNews, 1000);
    const source = news = new EventSource(`/news?after=${lastNews}`);
    for (const [type, kind] of [["message", "news"], ["missed", "missed"]]) {
      source.addEventListener(type, event => {
        lastNews = event.lastEventId;
        tell({ [kind]: event.data });
      });
    }
    // The browser resumes by itself after a broken connection, but gives up after an error status.
    source.onerror = () => source.readyState === EventSource.CLOSED && setTimeout(followNews, 1000);
  }

  return {
    turn(on) {
      isOn = on;
      if (on) return followNews();
      news?.close();
      session?.close();
    },
    // This stream ends when the session does, also when it is revoked from elsewhere.
    followSession() {
      if (!isOn || (session && session.readyState !== EventSource.CLOSED)) return;
      session = new EventSource("/me/events");
      session.onerror = () => tell({ account: true });
    },
  };
}

if (!self.document) {
  const tabs = new BroadcastChannel("shop");
  const streams = eventStreams(message => tabs.postMessage(message));
  streams.turn(true);
  onconnect = ({ ports: [tab] }) => tab.onmessage = streams.followSession;
}
