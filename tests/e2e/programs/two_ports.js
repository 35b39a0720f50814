// Counts over HTTP/1 on port 8080 and over HTTP/2 on port 9090, and says what it was sent.
let count = 0;

function answer(request, response) {
  count += 1;
  response.end(JSON.stringify({ count, port: request.socket.localPort, url: request.url, headers: request.headers }));
}

require("http2").createServer(answer).listen(9090, () => require("http").createServer(answer).listen(8080));
