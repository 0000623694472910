package api

import "strconv"

// AnswerAs sends another server's whole response, of any status and type.
func (r *Responder) AnswerAs(status int, contentType string, body []byte) error {
	r.committed = true
	r.Header().Set("Content-Type", contentType)
	r.Header().Set("Content-Length", strconv.Itoa(len(body)))
	r.w.WriteHeader(status)
	return send(r.w, body)
}
