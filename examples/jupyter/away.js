// Lets an open JupyterLab tab fall silent while nobody uses it, so that its server can be paused.
(() => {
  // This must be less than the pool's streamsSilentFor. JupyterLab's page_config.json can set it.
  const { awaySeconds = 300 } = JSON.parse(document.getElementById("jupyter-config-data").textContent);

  // JupyterLab polls its server every 10 s unless the tab is hidden, so a tab that nobody touches counts as hidden.
  let isAway = false;
  Object.defineProperty(document, "visibilityState", { get: () => (isAway || document.hidden ? "hidden" : "visible") });

  function setAway(away) {
    if (isAway === away) return;
    isAway = away;
    document.dispatchEvent(new Event("visibilitychange"));
  }

  const lastHeard = new Map(); // by kernel's WebSocket
  window.WebSocket = class extends WebSocket {
    constructor(...settings) {
      super(...settings);
      if (!this.url.includes("/api/kernels/")) return;
      for (const event of ["open", "message"]) this.addEventListener(event, () => lastHeard.set(this, Date.now()));
      this.addEventListener("close", () => lastHeard.delete(this));
    }
  };

  // A silent socket may have outlived a pause, and a cell sent on it would be lost. Told that it has closed,
  // JupyterLab keeps the cell until it has a new one, and opening that wakes the server.
  function replaceSilentSockets() {
    for (const [socket, time] of lastHeard) {
      if (Date.now() - time < awaySeconds * 1000) continue;
      socket.dispatchEvent(new CloseEvent("close", { code: 1006 }));
      socket.onclose = null;
      socket.close();
    }
  }

  let leaving;
  function onInput() {
    clearTimeout(leaving);
    leaving = setTimeout(setAway, awaySeconds * 1000, true);
    setAway(false);
    replaceSilentSockets();
  }
  for (const event of ["load", "keydown", "pointerdown", "pointermove", "wheel"]) {
    addEventListener(event, onInput, { capture: event !== "load", passive: true });
  }
})();
