package testproc

import "net/http"

// Duplex keeps a request's body open for a reverse proxy. Otherwise net/http closes it when the answer
// begins, and a proxy that has yet to see its end cuts the answer short.
func Duplex(proxy http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := http.NewResponseController(w).EnableFullDuplex(); err != nil {
			panic(err)
		}
		proxy.ServeHTTP(w, r)
	})
}
