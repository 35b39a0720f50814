from unpin.sandbox.criu.external_files import portable


def test_a_path_in_a_config_map_loses_its_generation():
    assert portable("/c/..2026_01_02_03_04_05.678/sub/a (deleted)") == "/c/..data/sub/a"
