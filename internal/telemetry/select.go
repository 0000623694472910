package telemetry

import (
	"net/url"
	"slices"
	"strconv"
)

// SelectRequests answers a query of RequestsPath, and reorders records to do so.
// It fails only if the query's limit is not a whole number above 0.
func SelectRequests(records []Request, query url.Values) (_ Requests, ok bool) {
	if query.Has("id") {
		id := query.Get("id")
		records = slices.DeleteFunc(records, func(record Request) bool { return record.ID != id })
	}
	if query.Has("limit") {
		limit, err := strconv.Atoi(query.Get("limit"))
		if err != nil || limit < 1 {
			return Requests{}, false
		}
		records = records[max(len(records)-limit, 0):]
	}
	return Requests{Version: RecordsVersion, Requests: records}, true
}
