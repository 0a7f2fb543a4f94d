package httpheader

import "testing"

func TestIsUnsafeIgnoresCaseAndUnderscores(t *testing.T) {
	for name, expected := range map[string]bool{
		"TE": true, "http2-settings": true, "x_original_URI": true, "X-Forwarded-Host": true, "proxy-status": true, "Sallyport_Subject": true,
		"Accept": false, "X-Hostname": false, "X-Api-Version": false,
	} {
		t.Run(name, func(t *testing.T) {
			if actual := IsUnsafe(Normalize(name)); actual != expected {
				t.Errorf("IsUnsafe returned %t, expected %t", actual, expected)
			}
		})
	}
}
