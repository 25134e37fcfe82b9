// Answers with a value from each of Go's cryptographic generators, all used before the snapshot.
package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"net/http"
)

func draw() [][]byte {
	plain := make([]byte, 16)
	rand.Read(plain)
	key, _, _ := ed25519.GenerateKey(nil)
	return [][]byte{plain, key}
}

func main() {
	draw()
	http.ListenAndServe(":8080", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		json.NewEncoder(w).Encode(draw())
	}))
}
