// Lets an open JupyterLab tab fall silent while nobody uses it, so that its server can be paused.
(() => {
  const { awaySeconds = 120 } = JSON.parse(document.getElementById("jupyter-config-data").textContent);
  const isHidden = () => document.hidden;
  let lastInput = Date.now();
  const isAway = () => Date.now() - lastInput > awaySeconds * 1000;

  // JupyterLab polls its server every 10 s unless the tab is hidden, so a tab that nobody touches counts as that.
  Object.defineProperty(document, "visibilityState", { get: () => (isHidden() || isAway() ? "hidden" : "visible") });
  const announce = () => document.dispatchEvent(new Event("visibilitychange"));
  let leaving = setTimeout(announce, awaySeconds * 1000 + 100);

  const kernels = new Map(); // each kernel's WebSocket, and when it last had a message
  window.WebSocket = class extends WebSocket {
    constructor(...settings) {
      super(...settings);
      if (!this.url.includes("/api/kernels/")) return;
      for (const event of ["open", "message"]) this.addEventListener(event, () => kernels.set(this, Date.now()));
      this.addEventListener("close", () => kernels.delete(this));
    }
  };

  // A silent socket may have outlived a pause, and a cell sent on it would be lost. Told that it has closed,
  // JupyterLab keeps the cell until it has a new one, and opening that wakes the server.
  function reconnect() {
    for (const [socket, lastMessage] of kernels) {
      if (Date.now() - lastMessage <= awaySeconds * 1000) continue;
      socket.dispatchEvent(new CloseEvent("close", { code: 1006 }));
      socket.onclose = null;
      socket.close();
    }
  }

  function onInput() {
    const wasAway = isAway();
    lastInput = Date.now();
    clearTimeout(leaving);
    leaving = setTimeout(announce, awaySeconds * 1000 + 100);
    if (wasAway) {
      announce();
      reconnect();
    }
  }
  for (const event of ["keydown", "pointerdown", "pointermove", "wheel"]) {
    addEventListener(event, onInput, { capture: true, passive: true });
  }
})();
