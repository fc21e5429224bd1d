from unflapd.config import secrets


def test_a_credential_is_found_outside_its_service(tmp_path, monkeypatch):
    for name in ("_CREDENTIALS", "_ORIGINALS"):
        monkeypatch.setattr(secrets, name, tmp_path / name)
    credential = tmp_path / "_CREDENTIALS" / "unflap.service" / "password"
    for path, text in ((tmp_path / "_ORIGINALS" / "password", "original"), (credential, "loaded")):
        path.parent.mkdir(parents=True)
        path.write_text(text + "\n")
        assert secrets.read_secret(credential, "password_file") == text
