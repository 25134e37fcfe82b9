// The benchmark's static app. It also has what the proxy is measured with, and given an argument it is the relay.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
)

func main() {
	if len(os.Args) > 1 {
		relay(listen(":8081"))
	}
	var count atomic.Int64
	http.HandleFunc("/", func(out http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(out, `{"count": %d}`, count.Add(1))
	})
	http.HandleFunc("/bulk", bulk)
	http.HandleFunc("/socket", socket)
	go http.Serve(listen(":8080"), nil)
	panic(http.Serve(listen(":9000"), nil))
}

func listen(address string) net.Listener {
	listener, err := net.Listen("tcp4", address)
	if err != nil {
		panic(err)
	}
	return listener
}

// As many MiB as the query says.
func bulk(out http.ResponseWriter, request *http.Request) {
	mib, _ := strconv.Atoi(request.URL.RawQuery)
	out.Header().Set("Content-Length", strconv.Itoa(mib<<20))
	for piece := make([]byte, 1<<20); mib > 0; mib-- {
		out.Write(piece)
	}
}

// Agrees to the upgrade, and echoes.
func socket(out http.ResponseWriter, _ *http.Request) {
	client, _, _ := out.(http.Hijacker).Hijack()
	defer client.Close()
	fmt.Fprint(client, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
	pipe(client, client, 512)
}

func relay(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			panic(err)
		}
		go func() {
			defer client.Close()
			if app, err := net.Dial("tcp4", "127.0.0.1:8080"); err == nil {
				go func() { pipe(app, client, 64<<10); app.Close() }()
				pipe(client, app, 64<<10)
			}
		}()
	}
}

// By read and write, as guest-init does. The wrappers keep Go from splicing.
func pipe(to io.Writer, from io.Reader, size int) {
	io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, size))
}
